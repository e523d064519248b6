//! Follows `plugin_input` and `plugin_output` from each sink back to the source.

use crate::job::{Options, Setting};

/// For each sink, the transforms on its path, in the order that changes pass through them.
pub fn paths(source: &Options, transforms: &[&Options], sinks: &[&Options]) -> Vec<Vec<usize>> {
    // Producer 0 is the source, and producer n + 1 is transform n.
    let mut outputs: Vec<Option<String>> = Vec::new();
    for producer in [source].iter().chain(transforms) {
        let setting = producer.any(&["plugin_output", "result_table_name"]);
        let name = setting.name();
        if name.is_some() && outputs.contains(&name) {
            setting.error("is the name of an earlier plugin's output; give each its own");
        }
        outputs.push(name);
    }
    let graph = Graph { outputs, is_chain: sinks.len() <= 1 };
    let producers: Vec<usize> = transforms
        .iter()
        .enumerate()
        .map(|(previous, transform)| graph.producer_of(transform, previous))
        .collect();

    let paths: Vec<Vec<usize>> = sinks
        .iter()
        .map(|sink| {
            let mut path = Vec::new();
            let mut producer = graph.producer_of(sink, transforms.len());
            while let Some(transform) = producer.checked_sub(1) {
                if path.contains(&transform) {
                    input(transforms[transform]).error("leads round in a circle and never to the source");
                    break;
                }
                path.push(transform);
                producer = producers[transform];
            }
            path.reverse();
            path
        })
        .collect();
    for (index, transform) in transforms.iter().enumerate() {
        if !paths.iter().any(|path| path.contains(&index)) {
            transform.warn("no sink reads this transform's output, so it has no effect");
        }
    }
    paths
}

struct Graph {
    outputs: Vec<Option<String>>,
    /// With one sink, the order in the file stands in for names that are missing or wrong.
    is_chain: bool,
}

impl Graph {
    /// The producer that a plugin reads.
    fn producer_of(&self, plugin: &Options, previous: usize) -> usize {
        let setting = input(plugin);
        match setting.list().unwrap_or_default().as_slice() {
            [] if self.is_chain || self.outputs.len() == 1 => {}
            [] => setting.error("is required in a job with transforms and several sinks"),
            [name] => match self.outputs.iter().position(|output| output.as_ref() == Some(name)) {
                Some(producer) => return producer,
                None if self.is_chain => {
                    setting.warn(format_args!("is {name}, which no plugin outputs; the one before is read"));
                }
                None => setting.error(format_args!("is {name}, but no plugin has that `plugin_output`")),
            },
            _ => setting.error("must name one input; with one source, several would repeat each change"),
        }
        previous
    }
}

fn input<'a>(plugin: &'a Options) -> Setting<'a> {
    plugin.any(&["plugin_input", "source_table_name"])
}
