//! Finds the cluster as kubectl does.

use std::path::PathBuf;

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tonic::transport::Uri;

use crate::cli::{Stop, values::url};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The claims' namespace [default: the context's]
    #[arg(short, long, env = "VOLGROW_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, env = "VOLGROW_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file to use [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, env = "VOLGROW_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// For commands that also call agents.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct LiveOptions {
    #[command(flatten)]
    pub api: ClusterOptions,
    /// The namespace that volgrow is installed in
    #[arg(
        long,
        env = "VOLGROW_INSTALL_NAMESPACE",
        default_value = "volgrow",
        value_name = "NAME"
    )]
    pub install_namespace: String,
    /// A coordinator's --admin-listen address on this machine, to use in place of a port-forward
    #[arg(long, env = "VOLGROW_ADMIN_URL", value_name = "URL", value_parser = url)]
    pub admin_url: Option<Uri>,
}

impl ClusterOptions {
    /// kube's own client, since it knows proxies and can upgrade a connection to a port-forward.
    pub async fn client(&self) -> Result<Client, Stop> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let mut config = match (&self.kubeconfig, &self.context) {
            (None, None) => crate::cluster::config().await.map_err(Stop::failed)?,
            (None, Some(_)) => Config::from_kubeconfig(&options)
                .await
                .map_err(Stop::failed)?,
            (Some(file), _) => Config::from_custom_kubeconfig(
                Kubeconfig::read_from(file).map_err(Stop::failed)?,
                &options,
            )
            .await
            .map_err(Stop::failed)?,
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Client::try_from(config).map_err(Stop::failed)
    }
}
