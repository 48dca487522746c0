//! Refuses settings that cannot hold together. Profiles and flags can add to a policy, so this follows each.

use crate::{Api, Error, KeySource, Nested, Policy};

impl Policy {
    /// Refuses settings that nothing on top of them could mend.
    pub fn check(&self) -> Result<(), Error> {
        if let (Some(exec), Nested::Mounts) = (&self.capabilities.exec, self.agent.nested) {
            let from = exec.first().map(|grant| format!(" ({})", grant.origin)).unwrap_or_default();
            return Err(Error::new(format!(
                "an exec list{from} cannot be enforced with nested = \"mounts\", which drops Landlock's file rules"
            ))
            .hint("remove the exec list, or set nested = \"userns\""));
        }
        self.check_prices()?;
        self.check_variables()
    }

    /// As [`Policy::check`], once nothing more goes on top.
    pub fn check_whole(&self) -> Result<(), Error> {
        self.check()?;
        if self.leak.as_ref().is_some_and(|leak| leak.watch.is_empty()) {
            let set = ["max_bytes", "max_percent", "watch"]
                .iter()
                .find_map(|key| self.origin_of(&format!("leak.{key}"), None));
            let at = set.map(|origin| format!(" ({origin})")).unwrap_or_default();
            return Err(Error::new(format!("[leak]{at} watches nothing"))
                .hint("add watch = [\"./src\"], or remove the table"));
        }
        match self.budgets().find(|key| key.contains("_per_")) {
            Some(key) if self.agent.name.is_none() => Err(Error::new(format!(
                "{} adds up the runs of one agent, and this one has no name",
                self.cite("limits", key, None)
            ))
            .hint("add name = \"...\" under [agent]")),
            _ => Ok(()),
        }
    }

    /// The keys of the money budgets that are set.
    pub(crate) fn budgets(&self) -> impl Iterator<Item = &'static str> {
        let limits = &self.limits;
        [
            ("max_cost_usd", limits.max_cost_usd),
            ("max_cost_usd_per_day", limits.max_cost_usd_per_day),
            ("max_cost_usd_per_month", limits.max_cost_usd_per_month),
        ]
        .into_iter()
        .filter_map(|(key, budget)| budget.map(|_| key))
    }

    /// A key, with the line that sets it if a file does.
    fn cite(&self, table: &str, key: &str, entry: Option<&str>) -> String {
        let origin = self.origin_of(&format!("{table}.{key}"), entry);
        origin.map_or(format!("`{key}`"), |origin| format!("`{key}` ({origin})"))
    }

    fn check_prices(&self) -> Result<(), Error> {
        let unpriced = self.declared_models.iter().find(|route| route.price.is_none());
        let (Some(key), Some(route)) = (self.budgets().next(), unpriced) else { return Ok(()) };
        let price = "price = { input = 3, output = 15 }, with your model's dollars for a million tokens";
        let hint = match (route.origin.is_built_in(), route.key.first()) {
            (true, Some(key)) => format!(
                "set max_tokens instead, or replace the profile's route: add a [[models]] table with \
                 api = \"{}\", key = \"{key}\", personal_data = \"{}\" and {price}",
                route.api, route.personal_data
            ),
            _ => format!("give the route {price}; or set max_tokens instead"),
        };
        Err(Error::new(format!(
            "{} cannot be kept: the route `{}` ({}) has no price",
            self.cite("limits", key, None),
            route.name,
            route.origin
        ))
        .hint(hint))
    }

    fn check_variables(&self) -> Result<(), Error> {
        let passed = |name: &String| {
            self.agent.pass_env.contains(name).then(|| self.cite("agent", "pass_env", Some(name)))
        };
        for (source, origin) in self.key_sources() {
            if let KeySource::Env(name) = source
                && let Some(list) = passed(name)
            {
                return Err(Error::new(format!(
                    "{list} would hand {name} into the box, and {origin} keeps it outside"
                ))
                .hint(format!("remove {name} from pass_env: the box gets a stand-in that works there")));
            }
        }
        for secret in &self.secrets {
            let name = &secret.name;
            let set = self.agent.env.contains_key(name).then(|| self.cite("agent", "env", None));
            let api = [(Api::Openai, "OPENAI_API_KEY"), (Api::Anthropic, "ANTHROPIC_API_KEY")]
                .into_iter()
                .find_map(|(api, variable)| (variable == name).then_some(api));
            let route = self.declared_models.iter().find(|route| Some(route.api) == api);
            let route = route.map(|route| format!("the route `{}` ({})", route.name, route.origin));
            if let Some(other) = passed(name).or(set).or(route) {
                return Err(Error::new(format!(
                    "both {other} and [secrets.{name}] ({}) set {name} in the box",
                    secret.origin
                ))
                .hint("keep one of them; with the secret, the box holds only a placeholder"));
            }
        }
        Ok(())
    }
}
