//! The settings of an OpenStack cloud, from where its own tools take them: `clouds.yaml`, or the `OS_` variables.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Map, Value, json};

/// What a variable may add to a cloud of the file. Any other could make it another cloud, or another project.
const FILLED_IN: [&str; 4] = [
    "password",
    "application_credential_secret",
    "region_name",
    "cacert",
];

/// Each setting under its name in `clouds.yaml`, whether or not it stands under `auth` there.
pub struct Cloud {
    settings: BTreeMap<String, String>,
    /// What messages call the place that they are from.
    pub source: String,
}

#[derive(Deserialize)]
struct File {
    clouds: BTreeMap<String, Entry>,
}

/// Every value is read as text, so that a password of digits stays as it was written.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: BTreeMap<String, Option<String>>,
    #[serde(alias = "auth-type")]
    auth_type: Option<String>,
    #[serde(alias = "region-name")]
    region_name: Option<String>,
    #[serde(alias = "endpoint_type")]
    interface: Option<String>,
    cacert: Option<String>,
    // These four are often written beside `auth`, and not under it.
    project_id: Option<String>,
    project_name: Option<String>,
    project_domain_name: Option<String>,
    user_domain_name: Option<String>,
    #[serde(
        alias = "volume_endpoint_override",
        alias = "volumev3_endpoint_override"
    )]
    block_storage_endpoint_override: Option<String>,
}

impl Entry {
    fn into_settings(self) -> impl Iterator<Item = (String, String)> {
        let own = [
            ("auth_type", self.auth_type),
            ("region_name", self.region_name),
            ("interface", self.interface),
            ("cacert", self.cacert),
            ("project_id", self.project_id),
            ("project_name", self.project_name),
            ("project_domain_name", self.project_domain_name),
            ("user_domain_name", self.user_domain_name),
            (
                "block_storage_endpoint_override",
                self.block_storage_endpoint_override,
            ),
        ];
        let all = self
            .auth
            .into_iter()
            .chain(own.map(|(key, value)| (key.to_owned(), value)));
        all.filter_map(|(key, value)| Some((key.to_ascii_lowercase().replace('-', "_"), value?)))
    }
}

impl Cloud {
    /// `Err` is a sentence for an administrator, with no secret in it.
    pub fn load() -> Result<Self, String> {
        let setting = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            let key = name.to_str()?.strip_prefix("OS_")?.to_ascii_lowercase();
            Some((
                key,
                value.into_string().ok().filter(|value| !value.is_empty())?,
            ))
        };
        let homes = env::var_os("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .into_iter()
            .chain(env::home_dir().map(|home| home.join(".config")));
        let directories: Vec<_> = homes
            .map(|home| home.join("openstack"))
            .chain(["/etc/openstack".into()])
            .collect();
        Self::from(env::vars_os().filter_map(setting).collect(), &directories)
    }

    /// `variables` have the names of the settings. The files are looked for in `directories`.
    fn from(
        mut variables: BTreeMap<String, String>,
        directories: &[PathBuf],
    ) -> Result<Self, String> {
        let name = variables.remove("cloud");
        if name.is_none() && variables.contains_key("auth_url") {
            return Ok(Self {
                settings: variables,
                source: "the OS_ variables".to_owned(),
            });
        }
        let find = |variable: &str, stem: &str| {
            let usual = directories.iter().flat_map(|directory| {
                ["yaml", "yml"].map(|ending| directory.join(format!("{stem}.{ending}")))
            });
            variables
                .get(variable)
                .map(PathBuf::from)
                .or_else(|| { usual }.find(|path| path.exists()))
        };
        // This runs as root, so a stray file in the working directory never takes the place of another, or adds to one.
        let here = || Some(PathBuf::from("clouds.yaml")).filter(|path| path.exists());
        let path = find("client_config_file", "clouds").or_else(here).ok_or("there is no clouds.yaml in /etc/openstack or ~/.config/openstack, and neither OS_CLIENT_CONFIG_FILE nor OS_AUTH_URL is set")?;
        let mut clouds = read(&path)?;
        let names = Vec::from_iter(clouds.keys().map(String::as_str)).join(", ");
        let found = match name {
            Some(name) => clouds.remove_entry(name.trim()),
            None if clouds.len() == 1 => clouds.pop_first(),
            None => None,
        };
        let (name, entry) = found.ok_or_else(|| {
            format!(
                "set OS_CLOUD to one of the clouds in {}: {names}",
                path.display()
            )
        })?;
        let secure = find("client_secure_file", "secure")
            .map(|path| read(&path))
            .transpose()?;
        let secure = secure
            .and_then(|mut clouds| clouds.remove(&name))
            .unwrap_or_default();
        variables.retain(|key, _| FILLED_IN.contains(&key.as_str()));
        variables.extend(entry.into_settings().chain(secure.into_settings()));
        Ok(Self {
            settings: variables,
            source: format!("the cloud {name} in {}", path.display()),
        })
    }

    /// The first of these settings that has a value.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        let values = keys.iter().filter_map(|key| self.settings.get(*key));
        values
            .map(|value| value.trim())
            .find(|value| !value.is_empty())
    }

    pub fn require(&self, keys: &[&str]) -> Result<&str, String> {
        self.get(keys)
            .ok_or_else(|| format!("{} is missing from {}", keys[0], self.source))
    }

    /// The body of the request for a token.
    pub fn credentials(&self) -> Result<Value, String> {
        let has_application = self.get(&["application_credential_secret"]).is_some();
        let kind = self.get(&["auth_type"]).map(str::to_ascii_lowercase);
        match kind.as_deref().map(|kind| kind.trim_start_matches("v3")) {
            Some("applicationcredential") => self.by_application(),
            None if has_application => self.by_application(),
            None | Some("password") => self.by_password(),
            Some(_) => Err(format!(
                "the auth_type of {} must be v3applicationcredential or password",
                self.source
            )),
        }
    }

    /// An application credential has its project already, and Keystone refuses a request that names one.
    fn by_application(&self) -> Result<Value, String> {
        let mut credential = match self.get(&["application_credential_name"]) {
            Some(name) if self.get(&["application_credential_id"]).is_none() => {
                json!({ "name": name, "user": self.user()? })
            }
            _ => json!({ "id": self.require(&["application_credential_id"])? }),
        };
        credential["secret"] = json!(self.require(&["application_credential_secret"])?);
        Ok(
            json!({ "auth": { "identity": { "methods": ["application_credential"], "application_credential": credential } } }),
        )
    }

    fn by_password(&self) -> Result<Value, String> {
        let mut user = self.user()?;
        self.require(&["password"])?;
        // Spaces may be part of a password.
        user["password"] = json!(self.settings["password"].trim_end_matches(['\r', '\n']));
        let project = match self.get(&["project_id", "tenant_id"]) {
            Some(id) => json!({ "id": id }),
            None => {
                json!({ "name": self.require(&["project_name", "tenant_name"])?, "domain": self.domain("project") })
            }
        };
        Ok(
            json!({ "auth": { "identity": { "methods": ["password"], "password": { "user": user } }, "scope": { "project": project } } }),
        )
    }

    fn user(&self) -> Result<Value, String> {
        Ok(match self.get(&["user_id"]) {
            Some(id) => json!({ "id": id }),
            None => {
                json!({ "name": self.require(&["username", "user_name"])?, "domain": self.domain("user") })
            }
        })
    }

    /// That of the `user`, or of the `project`.
    fn domain(&self, of: &str) -> Value {
        let ways = [
            ("id", format!("{of}_domain_id")),
            ("name", format!("{of}_domain_name")),
            ("id", "domain_id".to_owned()),
            ("name", "domain_name".to_owned()),
            ("id", "default_domain".to_owned()),
        ];
        let found = ways
            .iter()
            .find_map(|(by, key)| Some((*by, self.get(&[key])?)));
        let (by, value) = found.unwrap_or(("id", "default"));
        Value::Object(Map::from_iter([(by.to_owned(), json!(value))]))
    }
}

/// The parser's own message quotes the file, and so its passwords.
fn read(path: &Path) -> Result<BTreeMap<String, Entry>, String> {
    let text = fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let file: File = serde_saphyr::from_str(&text).map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        format!("{} goes wrong{place}. It must be YAML, indented with spaces, that has each cloud under the key clouds, and one value for each setting", path.display())
    })?;
    Ok(file.clouds)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOUDS: &str = "clouds:\n  a:\n    auth:\n      auth_url: https://a.invalid\n      username: me\n      password: 0123\n      project_id: 1e5\n    identity_api_version: 3\n";

    fn load(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Value, String> {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let variables = variables
            .iter()
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
        Cloud::from(variables.collect(), &[directory.path().to_owned()])?.credentials()
    }

    #[test]
    fn values_stay_text_however_the_file_was_saved() {
        let saved_on_windows = format!("\u{feff}{}", CLOUDS.replace('\n', " \r\n"));
        for text in [
            CLOUDS,
            &saved_on_windows,
            &CLOUDS.replace("project_id", "project-id"),
        ] {
            let auth = load(&[("clouds.yaml", text)], &[]).unwrap()["auth"].take();
            assert_eq!(auth["identity"]["password"]["user"]["password"], "0123");
            assert_eq!(auth["scope"], json!({ "project": { "id": "1e5" } }));
        }
    }

    #[test]
    fn a_secret_may_come_from_elsewhere_and_a_project_may_not() {
        let without = CLOUDS
            .replace("      password: 0123\n", "")
            .replace("project_id", "project_name");
        let secure = "clouds: {a: {auth: {password: kept}}}";
        let stray = [
            ("cloud", "a"),
            ("password", "typed"),
            ("project_id", "other"),
        ];
        for (files, password) in [
            (&[("clouds.yml", &*without)][..], "typed"),
            (&[("clouds.yml", &without), ("secure.yaml", secure)], "kept"),
        ] {
            let auth = load(files, &stray).unwrap()["auth"].take();
            assert_eq!(auth["identity"]["password"]["user"]["password"], password);
            assert_eq!(auth["scope"]["project"]["name"], "1e5");
        }
    }

    #[test]
    fn what_is_wrong_is_named_and_no_secret_is_quoted() {
        let two = format!("{CLOUDS}  b: {{}}\n");
        for (text, words) in [
            (&*two, "set OS_CLOUD to one of the clouds in"),
            (&CLOUDS.replace("0123", "[0123"), "goes wrong at line"),
            (
                &CLOUDS.replace("username", "user"),
                "username is missing from the cloud a",
            ),
            (
                &format!("{CLOUDS}    auth_type: v3oidcpassword\n"),
                "auth_type",
            ),
        ] {
            let error = load(&[("clouds.yaml", text)], &[]).unwrap_err();
            assert!(error.contains(words) && !error.contains("0123"), "{error}");
        }
    }
}
