//! A request for a larger disk on the wire. Its figures are the enlarger's to check.

use crate::{
    model::{Bytes, DiskIdentity, DiskRequest, text::printable},
    rpc::v1,
};

impl From<&DiskRequest> for v1::DiskRequest {
    fn from(request: &DiskRequest) -> Self {
        let disk = request.disk.clone();
        Self {
            label: disk.label,
            device: disk.device,
            serial: disk.serial,
            wwn: disk.wwn,
            attachment: disk.attachment,
            from_bytes: request.from_bytes.0,
            to_bytes: request.to_bytes.0,
            max_bytes: request.max_bytes.0,
            consumer: request.consumer.clone(),
            spare_bytes: request.spare_bytes.0,
            shortage_bytes: request.shortage_bytes.map(|size| size.0),
            is_whole: request.is_whole,
            needs_approval: request.needs_approval,
        }
    }
}

impl From<&v1::DiskRequest> for DiskRequest {
    fn from(request: &v1::DiskRequest) -> Self {
        let name = |text: &str| printable(text, 256);
        Self {
            disk: DiskIdentity {
                label: name(&request.label),
                device: name(&request.device),
                serial: request.serial.as_deref().map(name),
                wwn: request.wwn.as_deref().map(name),
                attachment: request.attachment.as_deref().map(name),
            },
            from_bytes: Bytes(request.from_bytes),
            to_bytes: Bytes(request.to_bytes),
            max_bytes: Bytes(request.max_bytes),
            consumer: name(&request.consumer),
            spare_bytes: Bytes(request.spare_bytes),
            shortage_bytes: request.shortage_bytes.map(Bytes),
            is_whole: request.is_whole,
            needs_approval: request.needs_approval,
        }
    }
}
