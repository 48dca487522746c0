//! Decisions on models, and on the tools that a provider runs itself.

use super::{Decision, Rules};
use crate::{KeySource, toml_string};

impl Rules {
    pub(super) fn model(&self, name: &str) -> Decision {
        let routes = &self.policy.models;
        match (routes.iter().find(|route| route.allows(name)), routes.first()) {
            (Some(route), _) => {
                Decision::allow(format!("the route `{}` takes it", route.name)).by(&route.origin)
            }
            (None, Some(first)) => Decision::deny("no route allows this model").fix(format!(
                "add {} to allow, under [[models]] ({})",
                toml_string(name),
                first.origin
            )),
            (None, None) => self.no_route(),
        }
    }

    fn no_route(&self) -> Decision {
        match self.policy.declared_models.iter().find_map(|route| route.key.first()) {
            Some(KeySource::Env(name)) => {
                Decision::deny("every model route is left out, for lack of its key")
                    .fix(format!("set {name}"))
            }
            _ => Decision::deny("no model route is declared").fix(ADD_ROUTE),
        }
    }

    pub(super) fn hosted_tool(&self, name: &str) -> Decision {
        let routes = &self.policy.models;
        let add = format!("add {} to hosted_tools, under [[models]]", toml_string(name));
        match (routes.iter().find(|route| route.allows_hosted(name)), routes.first()) {
            (Some(route), _) => {
                Decision::allow(format!("in hosted_tools of the route `{}`", route.name)).by(&route.origin)
            }
            (None, Some(first)) => {
                Decision::deny("not declared in hosted_tools").fix(format!("{add} ({})", first.origin))
            }
            (None, None) => Decision::deny("no tool server and no model route is declared")
                .fix(format!("add a [tools.NAME] table; or, for a provider's tool, {ADD_ROUTE}; then {add}")),
        }
    }
}

const ADD_ROUTE: &str = "add a [[models]] table with `api` and `key`";
