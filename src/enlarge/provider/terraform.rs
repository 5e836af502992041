//! Disks that Terraform or its kin own. Their next run would undo an enlargement, perhaps by replacing the disk.

const TOOLS: [&str; 4] = ["terraform", "terragrunt", "opentofu", "pulumi"];

/// Whether a tag or a label names such a tool, as `goog-terraform-provisioned=true` and `ManagedBy=Terraform` do.
pub fn is_mark(key: &str, value: &str) -> bool {
    let text = format!("{key} {value}").to_ascii_lowercase();
    TOOLS.iter().any(|tool| text.contains(tool)) && !value.trim().eq_ignore_ascii_case("false")
}

/// `sign` is the mark that was found, and `consent` the one that ends the refusal.
///
/// The order of the advice matters: a label that is added to a boot disk by hand has Terraform replace the instance too.
pub fn refusal(sign: &str, consent: &str) -> String {
    format!(
        "{sign} by which Terraform or a like tool owns it, and its next run could replace a disk that has grown. First have it ignore changes to the disk's size and its tags or labels, with ignore_changes. Then add {consent}"
    )
}
