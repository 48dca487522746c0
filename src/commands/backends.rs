//! `stockade backends`: where programs can run here, layer by layer.

use serde::Serialize;
use stockade_policy::Caller;

use crate::backend::{Layer, ROWS, Row};
use crate::error::Result;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Backend {
    name: stockade_policy::Backend,
    available: bool,
    layers: Vec<Layer>,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let describe = |row: &Row| {
        let layers = (row.probe)(caller);
        let available = layers.iter().all(|layer| !layer.required || layer.available == Some(true));
        Backend { name: row.backend, available, layers }
    };
    let backends: Vec<_> = ROWS.map(describe).into_iter().filter(|it| !it.layers.is_empty()).collect();
    match args.json {
        true => output::json(&backends)?,
        false => output::print(&backends.iter().map(text).collect::<Vec<_>>().join("\n"))?,
    }
    // The status is that of the backend which a run takes by default.
    Ok(u8::from(!backends.first().is_some_and(|native| native.available)))
}

fn text(backend: &Backend) -> String {
    let row = |layer: &Layer| {
        let state = match layer.available {
            Some(true) => "ok",
            Some(false) if layer.required => "MISSING",
            Some(false) => "missing",
            None => "not checked",
        };
        vec![format!("  {}", layer.name), state.to_owned(), layer.purpose.to_owned()]
    };
    let state = if backend.available { "available" } else { "not available" };
    let rows: Vec<_> = backend.layers.iter().map(row).collect();
    let mut text = format!("{}: {state}\n{}", backend.name, output::table(&rows));
    for layer in &backend.layers {
        text.extend(layer.cause.iter().map(|cause| format!("\n{}: {cause}\n", layer.name)));
        text.extend(layer.fix.iter().map(|fix| format!("  hint: {fix}\n")));
    }
    text
}
