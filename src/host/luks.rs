//! Where the key of a LUKS2 device can be had. The key itself is only ever a tool's standard input.

use super::{Fields, Host, Result, c_text, device::OpenDevice, sysfs::Block};
use crate::model::{Bytes, CryptKey};

const BINARY_HEADER: usize = 4096;
const LARGEST_HEADER: usize = 4 << 20;

/// For `mapping`, whose volume key is in the kernel's keyring and so must be unlocked again.
pub fn find_key(host: &Host, mapping: &Block, backing: &Block) -> Result<CryptKey> {
    let device = OpenDevice::cached(host, backing)?;
    let header = device.read(Bytes(0), BINARY_HEADER)?;
    let size = usize::try_from(u64::from_be_bytes(header.array(8))).unwrap_or(usize::MAX);
    if !header.starts_with(b"LUKS\xba\xbe\0\x02") || !(BINARY_HEADER..=LARGEST_HEADER).contains(&size) {
        // The header is detached, and nothing says where it is.
        return Ok(CryptKey::Missing);
    }
    let uuid = String::from_utf8_lossy(c_text(&header[168..208])).into_owned();
    let names = [Some(uuid), mapping.text("dm/name")].into_iter().flatten().filter(|name| !name.contains('/'));
    let file = host.luks_keys.as_ref().and_then(|keys| {
        if keys.is_dir() {
            names.map(|name| keys.join(name + ".key")).find(|file| file.is_file())
        } else {
            keys.exists().then(|| keys.clone())
        }
    });
    if let Some(file) = file {
        return Ok(CryptKey::File(file));
    }
    let metadata = device.read(Bytes(BINARY_HEADER as u64), size - BINARY_HEADER)?;
    let metadata: serde_json::Value = serde_json::from_slice(c_text(&metadata)).unwrap_or_default();
    let has_token = metadata["tokens"].as_object().is_some_and(|tokens| !tokens.is_empty());
    Ok(if has_token { CryptKey::Token } else { CryptKey::Missing })
}
