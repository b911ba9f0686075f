//! Users and certificates for a server's config.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::command;

/// The password of every user that [`user_entry`] makes for `name`.
pub fn password_of(name: &str) -> String {
    format!("correct horse of {name}")
}

/// The `[users.NAME]` table that `linn user add` prints, given `rights` such as `["--read", "sales"]`.
pub fn user_entry(binary: impl AsRef<Path>, name: &str, rights: &[&str]) -> String {
    let mut add = command(binary);
    let output =
        add.args(["user", "add", name]).args(rights).env("LINN_PASSWORD", password_of(name)).output();
    let output = output.expect("the linn binary starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).expect("TOML is UTF-8")
}

/// Writes a new authority's `ca.pem`, and the `cert.pem` and `key.pem` that it signed for `hosts`.
pub fn write_certificates(folder: &Path, hosts: &[&str]) {
    let made = || -> Result<[(&str, String); 3], rcgen::Error> {
        let (ca_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let ca = authority.self_signed(&ca_key)?;
        let names: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        let cert = CertificateParams::new(names)?.signed_by(&key, &Issuer::new(authority, ca_key))?;
        Ok([("ca.pem", ca.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())])
    };
    for (name, pem) in made().expect("certificates can be made") {
        std::fs::write(folder.join(name), pem).expect("the folder can be written");
    }
}
