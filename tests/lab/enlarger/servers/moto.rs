//! moto, which checks signatures and the actions of the documented policy. It does not check conditions.

use crate::{
    enlarger::proxy::{Fault, Proxy},
    harness::{Lab, cluster::free_address},
};

pub struct Moto<'a> {
    lab: &'a Lab,
    pub url: String,
}

impl<'a> Moto<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let address = free_address();
        let port = address.rsplit(':').next().unwrap();
        lab.sh(&format!("start moto exec env MOTO_EC2_LOAD_DEFAULT_AMIS=false $VOLGROW_EMULATORS/bin/moto_server -H 127.0.0.1 -p {port}"));
        lab.until(&format!("curl -fs {address}/moto-api/data.json"));
        Self {
            lab,
            url: format!("http://{address}"),
        }
    }

    pub fn check_signatures(&self, is_on: bool) {
        let unchecked = if is_on { "0" } else { "inf" };
        self.lab.sh(&format!(
            "curl -fsS -H 'Content-Type: text/plain' -d {unchecked} {}/moto-api/reset-auth",
            self.url
        ));
    }

    /// Calls as an administrator, and returns the reply.
    pub fn call(&self, service: &str, action: &str, parameters: &str) -> String {
        self.check_signatures(false);
        let version = match service {
            "iam" => "2010-05-08",
            "sts" => "2011-06-15",
            _ => "2016-11-15",
        };
        let parameters: String = parameters
            .split_whitespace()
            .map(|pair| format!(" --data-urlencode '{pair}'"))
            .collect();
        let reply = self.lab.sh(&format!(
            "curl -sS --fail-with-body --aws-sigv4 aws:amz:us-east-1:{service} -u test:test {} -d Action={action} -d Version={version} {parameters}",
            self.url
        ));
        self.check_signatures(true);
        reply
    }

    /// A volume of 1 GiB on a new instance. Returns the IDs of both.
    pub fn attached_volume(&self) -> (String, String) {
        let instance = element(
            &self.call("ec2", "RunInstances", "ImageId=ami-1 MinCount=1 MaxCount=1"),
            "instanceId",
        );
        let volume = element(
            &self.call(
                "ec2",
                "CreateVolume",
                "AvailabilityZone=us-east-1a Size=1 VolumeType=gp3",
            ),
            "volumeId",
        );
        self.call(
            "ec2",
            "AttachVolume",
            &format!("VolumeId={volume} InstanceId={instance} Device=/dev/sdf"),
        );
        (volume, instance)
    }

    pub fn tag(&self, volume: &str, key: &str, value: &str) {
        self.call(
            "ec2",
            "CreateTags",
            &format!("ResourceId.1={volume} Tag.1.Key={key} Tag.1.Value={value}"),
        );
    }
}

pub fn element(xml: &str, name: &str) -> String {
    let rest = xml.split_once(&format!("<{name}>")).unwrap().1;
    rest.split_once('<').unwrap().0.to_owned()
}

pub fn error(status: u16, code: &str) -> Fault {
    Fault::Answer(
        status,
        format!(
            "<Response><Errors><Error><Code>{code}</Code><Message>Its words.</Message></Error></Errors></Response>"
        ),
    )
}

/// Every source of credentials but the one under test is closed, and every endpoint is the proxy.
pub fn variables(proxy: &Proxy, credentials: &str) -> String {
    format!(
        "-i PATH=\"$PATH\" KUBECONFIG=plane/enlarger.kubeconfig HOME=$PWD AWS_EC2_METADATA_DISABLED=true AWS_REGION=us-east-1 \\
         AWS_ENDPOINT_URL=http://{0} AWS_ENDPOINT_URL_STS=http://{0} {credentials}",
        proxy.address
    )
}
