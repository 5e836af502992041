//! What reqsign needs to find credentials and to sign with them. Its own adapters would bring a second TLS stack.

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use reqsign_core::{
    Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential, Result, SignRequest,
    SigningCredential, crypto::CryptoProvider,
};
use ring::{digest, hmac, rand::SystemRandom, signature};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};

use super::{Failure, Https};
use crate::telemetry::causes;

#[derive(Debug)]
struct Files;

#[derive(Debug)]
struct Ring;

pub fn context(https: &Https) -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(Files)
        .with_http_send(https.clone())
        .with_crypto(Ring)
}

/// Signs requests with the credentials from one source, and sends them.
pub struct Signer<C: SigningCredential> {
    https: Https,
    context: Context,
    signer: Mutex<reqsign_core::Signer<C>>,
    /// What messages call that source.
    source: String,
}

impl<C: SigningCredential> Signer<C> {
    pub fn new(
        https: &Https,
        context: Context,
        credentials: impl ProvideCredential<Credential = C>,
        signer: impl SignRequest<Credential = C>,
        source: String,
    ) -> Self {
        Self {
            https: https.clone(),
            signer: Mutex::new(reqsign_core::Signer::new(
                context.clone(),
                credentials,
                signer,
            )),
            context,
            source,
        }
    }

    /// Credentials can be revoked or replaced before the time that they state. So a request that `is_rejected` is
    /// sent once more, with credentials that are fetched afresh.
    pub async fn call(
        &self,
        request: Request<Bytes>,
        is_rejected: fn(&Response<String>) -> bool,
    ) -> std::result::Result<Response<String>, Failure> {
        let reply = self.https.call(self.sign(request.clone()).await?).await?;
        if !is_rejected(&reply) {
            return Ok(reply);
        }
        // A signer that is given a context drops the credentials that it has kept.
        let fresh = self
            .signer
            .lock()
            .clone()
            .with_context(self.context.clone());
        *self.signer.lock() = fresh;
        self.https.call(self.sign(request).await?).await
    }

    /// reqsign does not tell missing credentials from a token service that is down, so a failure counts as passing.
    async fn sign(&self, request: Request<Bytes>) -> std::result::Result<Request<Bytes>, Failure> {
        let (mut head, body) = request.into_parts();
        let signer = self.signer.lock().clone();
        signer.sign(&mut head, None).await.map_err(|error| {
            let (source, causes) = (&self.source, causes(&error));
            Failure::Unavailable(format!(
                "no credentials are to be had from {source}: {causes}"
            ))
        })?;
        Ok(Request::from_parts(head, body))
    }
}

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|error| Error::config_invalid(format!("cannot read {path}: {error}")))
    }
}

impl HttpSend for Https {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        self.send(request)
            .await
            .map_err(|failure| Error::unexpected(failure.to_string()))
    }
}

fn array<const LENGTH: usize>(sum: impl AsRef<[u8]>) -> Result<[u8; LENGTH]> {
    Ok(sum
        .as_ref()
        .try_into()
        .expect("a digest has its algorithm's length"))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key),
            input,
        ))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    /// For the key file of a Google service account.
    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let unusable =
            || Error::credential_invalid("the private key is not an RSA key in PKCS #8 form");
        let der = PrivatePkcs8KeyDer::from_pem_slice(private_key_pem).map_err(|_| unusable())?;
        let key =
            signature::RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).map_err(|_| unusable())?;
        let mut signed = vec![0; key.public().modulus_len()];
        key.sign(
            &signature::RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            message,
            &mut signed,
        )
        .map_err(|_| unusable())?;
        Ok(signed)
    }
}
