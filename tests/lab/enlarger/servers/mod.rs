//! What stands in for each provider, or in Cinder's case is it.

pub mod cinder;
pub mod gce;
pub mod moto;
pub mod proxmox;
pub mod vcenter;

use crate::harness::Lab;

/// Makes ca.crt, the server.crt for 127.0.0.1 that it has signed, and other.crt, which has signed nothing.
pub fn make_certificates(lab: &Lab) {
    lab.sh("key() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.crt \"${@:2}\" 2>/dev/null; }
        key ca; key other; key server -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false");
}
