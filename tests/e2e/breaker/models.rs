//! Model routes and hosted tools.

use serde_json::json;

use super::scene::{PRIVATE, Scene};
use super::{CRM, TRIPPED};
use crate::approvals::waiting;
use crate::gateway::provider::Provider;

const CALLS: &str = "
def calls(text):
    lists = [local(os.environ['OPENAI_BASE_URL'] + path)[0] for path in ['/models', '/models/m']]
    say(model(text)[0], model(text, 'responses/input_tokens', input=text)[0], *lists)
calls('hello')
calls(fetch('https://crm.test/')[1])";

#[test]
fn a_route_that_takes_no_private_data_closes_at_every_endpoint() {
    for (private_data, after, seen) in [(false, "403 403 403 403", 4), (true, "200 200 200 200", 8)] {
        let (scene, provider) = (Scene::new(), Provider::usual());
        let route =
            provider.route("main", "openai", &format!("allow = ['m']\nprivate_data = {private_data}"));
        scene.rules("", "", &format!("{CRM}{route}"));
        scene.python(CALLS).ok().stdout_is(&format!("200 200 200 200\n{after}\n"));
        assert_eq!(provider.seen().len(), seen);
        if !private_data {
            scene.assert_all_refusals_have(&[TRIPPED, "private_data = true"]);
        }
    }
}

#[test]
fn a_call_does_not_fall_back_on_a_route_that_takes_no_private_data() {
    let (scene, spare) = (Scene::new(), Provider::usual());
    let broken = Provider::new(|_, reply| reply.json(500, &json!({})));
    let routes = broken.route("main", "openai", "fallback = 'spare'")
        + &spare.route("spare", "openai", "private_data = false");
    scene.rules("", "", &format!("{CRM}{routes}"));
    let script = "say(model('hello')[0], model(fetch('https://crm.test/')[1])[0])";
    scene.python(script).ok().stdout_is("200 500\n");
    assert_eq!((broken.seen().len(), spare.seen().len()), (2, 1));
    scene.assert_all_refusals_have(&[TRIPPED, "`spare`"]);
}

#[test]
fn a_hosted_tool_brings_a_strangers_words_and_then_waits_for_a_person() {
    let (scene, provider) = (Scene::new(), Provider::usual());
    let route = provider.route("main", "openai", "hosted_tools = ['web_search']");
    scene.rules("", "", &format!("[flow]\nprivate = ['read:work/customers']\nassume = 'honest'\n{route}"));
    let script = "
search = lambda text: model(text, tools=[{'type': 'web_search'}])[0]
data = open('customers/list').read()
say(model(data)[0], search('news'), search(data), search('more news'), model(data)[0])";
    let run = scene.python(script).spawn();
    let step = waiting(&scene.world);
    assert_eq!(step["subject"], "tool:web_search");
    assert!(step.text("detail").contains(PRIVATE) && step.text("reason").contains("(tool:web_search)"));
    step.decline(&[]).ok();
    waiting(&scene.world).approve(&[]).ok();
    run.finish().code(0).stdout_is("200 200 403 200 200\n");
    let searches = provider.seen().into_iter().filter(|seen| seen.text.contains("web_search"));
    assert_eq!(searches.map(|seen| seen.text.contains(PRIVATE)).collect::<Vec<_>>(), [false; 2]);
}
