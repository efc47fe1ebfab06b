//! `perch models`

mod compare;
mod inspect;

use crate::cli::model_flags::RuntimeFlags;
use crate::cli::{UsageError, print};
use crate::config::{DEFAULT_PATH, Plan, folders};
use crate::engine::load::{LoadedModel, resolve};
use crate::engine::settings::{Backend, ModelSettings, ModelSource, Precision};
use crate::model::catalog;
use crate::tools::{calibrate, service};
use crate::types::stop::Stop;
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PROGRESS_PERIOD: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the models that perch can download
    List,
    /// Download models, and print where they are
    Pull {
        /// Names from `perch models list`
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Show a model's tensors and metadata, and the config block that fits it
    Inspect(inspect::Arguments),
    /// Download a config's models and build their engines, so that its first start is quick
    Build {
        /// The config file
        #[arg(default_value = DEFAULT_PATH, conflicts_with = "model")]
        config: PathBuf,
        /// Build this model alone, with no config: a catalog name or a file
        #[arg(long)]
        model: Option<String>,
        #[command(flatten)]
        runtime: RuntimeFlags,
        /// Build into the service's cache, as the service's user; needs root
        #[arg(long)]
        system: bool,
        /// Measure each model on these pictures, write it here as NAME.int8.onnx, and build that in INT8
        #[arg(long, value_name = "FOLDER", conflicts_with_all = ["system", "precision"])]
        calibrate: Option<PathBuf>,
    },
    /// Compare a model's results in the chosen precision with FP32, and fail if they differ too much
    Compare(compare::Arguments),
}

pub fn run(command: Command) -> Result<()> {
    if matches!(command, Command::Build { system: true, .. }) {
        service::act_as_service()?;
    }
    match command {
        Command::List => list(),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Pull { names } => pull(&names),
        Command::Build { config, model, runtime, calibrate, .. } => {
            let models = match model {
                Some(model) => vec![(model.clone(), runtime.settings(&model)?)],
                None => {
                    let models = Plan::read(&config).map_err(UsageError)?.models;
                    models.into_iter().map(|model| (model.name, model.settings)).collect()
                }
            };
            match calibrate {
                Some(pictures) => calibrate_and_build(&models, &pictures),
                None => build(&models),
            }
        }
    }
}

fn calibrate_and_build(models: &[(String, ModelSettings)], pictures: &Path) -> Result<()> {
    let stem = |settings: &ModelSettings| settings.short_name().trim_end_matches(".int8").to_owned();
    // Ultralytics calls every model best.onnx. The names in a config are unique.
    let has_clash = models.iter().map(|(_, it)| stem(it)).collect::<HashSet<_>>().len() < models.len();
    for (name, settings) in models {
        let file = format!("{}.int8.onnx", if has_clash { name.clone() } else { stem(settings) });
        let count = calibrate::run(settings, pictures, Path::new(&file), &folders::cache());
        let count = count.with_context(|| format!("cannot calibrate {name}"))?;
        if resolve(settings.backend)? == Backend::Tensorrt {
            let source = ModelSource::File(file.clone().into());
            build(&[(file.clone(), ModelSettings { source, precision: Precision::Int8, ..settings.clone() })])?;
        }
        let preset = settings.preset.name;
        print(format_args!(
            "{file} is calibrated on {count} pictures. Use it in place of {name}: make it the model's `source`, with \
             `preset = {preset:?}` and `precision = \"int8\"`."
        ))?;
    }
    print(
        "Then see what INT8 loses, on the GPU and on other pictures, and build the service's engine:\n  \
         perch models compare --config FILE --model NAME PICTURES\n  sudo perch models build --system",
    )
}

fn list() -> Result<()> {
    for entry in catalog::entries() {
        let state = if entry.cached(&folders::cache()).is_some() { "downloaded" } else { "" };
        let name = &entry.name;
        let megabytes = entry.download_bytes() as f64 / 1e6;
        print(format_args!("{name:<16}{megabytes:>6.1} MB  {state:<11} {} ({})", entry.description, entry.licence))?;
    }
    Ok(())
}

fn pull(names: &[String]) -> Result<()> {
    let find = |name: &String| catalog::find(name).with_context(|| format!("{name:?} is not in `perch models list`"));
    for entry in names.iter().map(find).collect::<Result<Vec<_>>>().map_err(UsageError)? {
        print(entry.pull(&folders::cache(), &Stop::default())?.display())?;
    }
    Ok(())
}

fn build(models: &[(String, ModelSettings)]) -> Result<()> {
    for (number, (name, settings)) in (1..).zip(models) {
        let began = Instant::now();
        let done = Stop::default();
        log::info!("model {number} of {}: {name}", models.len());
        let loaded = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.wait(PROGRESS_PERIOD) {
                    log::info!("still working on {name}, after {} s", began.elapsed().as_secs());
                }
            });
            let loaded = LoadedModel::load(&ModelSettings { instances: 1, ..settings.clone() }, &folders::cache());
            done.request();
            loaded.with_context(|| format!("model {name}"))
        })?;
        print(format_args!("{name} is ready for {}: {}", loaded.info, loaded.describe_load_times()))?;
    }
    Ok(())
}
