//! Faults of volgrow's own processes, and of the servers that they talk to.

use super::{campaign::Campaign, link::State};

pub fn kill_agent(campaign: &mut Campaign, index: usize) {
    // Only a guest's steps last long enough to be aimed at.
    if campaign.in_guest && !campaign.volumes[index].kind.is_on_demand {
        let until_a_step = campaign.begin_growth(index);
        campaign.kill_agent_after(&until_a_step);
    } else {
        campaign.demand(index);
        campaign.kill_agent();
    }
    campaign.meanwhile();
    campaign.start_agent(false);
}

pub fn kill_coordinator(campaign: &mut Campaign, index: usize) {
    let replica = campaign.random.usize(..2);
    campaign.demand(index);
    campaign.kill(&format!("coordinator{replica}"));
    campaign.meanwhile();
    campaign.start_coordinator(replica);
}

pub fn kill_enlarger(campaign: &mut Campaign, index: usize) {
    let replica = campaign.random.usize(..2);
    campaign.demand(index);
    campaign.kill(&format!("enlarger{replica}"));
    campaign.meanwhile();
    campaign.start_enlarger(replica);
}

pub fn restart_api_server(campaign: &mut Campaign, index: usize) {
    campaign.demand(1 - index);
    campaign.demand(index);
    campaign.cluster.control("stop-api");
    campaign.meanwhile();
    campaign.cluster.control("start-api");
}

fn break_link(campaign: &mut Campaign, index: usize, state: State) {
    campaign.demand(index);
    campaign.link.set(state);
    campaign.meanwhile();
    campaign.link.set(State::Open);
}

pub fn stall_network(campaign: &mut Campaign, index: usize) {
    break_link(campaign, index, State::Stalled);
}

pub fn sever_network(campaign: &mut Campaign, index: usize) {
    break_link(campaign, index, State::Severed);
}

pub fn recreate_claim(campaign: &mut Campaign, index: usize) {
    let (cluster, name) = (campaign.cluster, campaign.volumes[index].name.clone());
    campaign.demand(index);
    cluster.kubectl(&format!("delete pvc {name}"));
    campaign.meanwhile();
    cluster.kubectl(&format!(
        r#"patch pv {} -p '{{"spec":{{"claimRef":null}}}}'"#,
        cluster.pv_name(&name)
    ));
    cluster.apply([cluster.claim_object(&name)]);
    campaign.volumes[index].state_request();
}

fn with_provider(campaign: &mut Campaign, index: usize, mood: &str) {
    campaign.set_provider_mood(mood);
    campaign.demand(index);
    (0..3).for_each(|_| campaign.dawdle(index));
    campaign.set_provider_mood("well");
}

pub fn slow_provider(campaign: &mut Campaign, index: usize) {
    with_provider(campaign, index, "slow");
}

pub fn fail_provider(campaign: &mut Campaign, index: usize) {
    with_provider(campaign, index, "failing");
}

pub fn lose_replies(campaign: &mut Campaign, index: usize) {
    with_provider(campaign, index, "forgetful");
}

/// A refusal stands for five minutes, unless the enlarger is restarted.
pub fn refuse(campaign: &mut Campaign, index: usize) {
    with_provider(campaign, index, "refusing");
    for replica in 0..2 {
        campaign.kill(&format!("enlarger{replica}"));
        campaign.start_enlarger(replica);
    }
}
