//! `stockade backends`: where programs can run here, layer by layer.

use serde::Serialize;
use stockade_sandbox::LayerState;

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
    name: &'static str,
    available: bool,
    layers: Vec<Layer>,
}

#[derive(Serialize)]
struct Layer {
    name: &'static str,
    purpose: &'static str,
    required: bool,
    /// `null` if a layer that it stands on is missing.
    available: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

pub fn run(args: Args) -> Result<u8> {
    let describe = |(layer, state): (stockade_sandbox::Layer, LayerState)| {
        let (available, cause, fix) = match state {
            LayerState::Available => (Some(true), None, None),
            LayerState::Missing(error) => (Some(false), Some(error.to_string()), error.cure()),
            LayerState::Unchecked => (None, None, None),
        };
        Layer {
            name: layer.name(),
            purpose: layer.purpose(),
            required: layer.required(),
            available,
            cause,
            fix,
        }
    };
    let layers: Vec<_> = stockade_sandbox::probe().into_iter().map(describe).collect();
    let available = layers.iter().all(|layer| !layer.required || layer.available == Some(true));
    let native = Backend { name: crate::run::BACKEND, available, layers };
    if args.json { output::json(&[native]) } else { output::print(&text(&native)) }?;
    Ok(u8::from(!available))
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
