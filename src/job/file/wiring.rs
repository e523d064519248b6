//! Follows `plugin_input` and `plugin_output` from each sink back to the sources.

use crate::job::{Options, Setting};

/// One way from a source to a sink. The numbers are places in their sections.
#[derive(Clone)]
pub struct Route {
    pub source: usize,
    /// In the order that changes pass through them.
    pub transforms: Vec<usize>,
}

/// Inputs that part and join again multiply the ways.
const MAX_ROUTES: usize = 1024;

/// For each sink, the ways that lead to it.
pub fn routes(sources: &[&Options], transforms: &[&Options], sinks: &[&Options]) -> Vec<Vec<Route>> {
    let mut outputs: Vec<Option<String>> = Vec::new();
    for producer in sources.iter().chain(transforms) {
        let setting = output(producer);
        let name = setting.name();
        if name.is_some() && outputs.contains(&name) {
            setting.error("is the name of an earlier plugin's output; give each its own");
        }
        outputs.push(name);
    }
    let names = Names { outputs, is_chain: sources.len() == 1 && sinks.len() <= 1 };
    let last = sources.len() - 1;
    let inputs =
        transforms.iter().enumerate().map(|(index, it)| names.producers_of(it, last + index)).collect();
    let mut graph =
        Graph { sources: sources.len(), transforms, inputs, found: vec![Visit::New; transforms.len()] };
    let routes: Vec<_> = sinks
        .iter()
        .map(|sink| graph.through(sink, &names.producers_of(sink, last + transforms.len())))
        .collect();

    for (transform, _) in transforms.iter().zip(&graph.found).filter(|(_, visit)| matches!(visit, Visit::New))
    {
        transform.warn("no sink reads this transform's output, so it has no effect");
    }
    for (index, source) in sources.iter().enumerate().filter(|_| sources.len() > 1) {
        if !routes.iter().flatten().any(|route| route.source == index) {
            source.error(
                "no sink reads this source; give it a `plugin_output`, and name that in a `plugin_input`",
            );
        }
    }
    routes
}

/// Producers are numbered with the sources first, and then the transforms.
struct Names {
    outputs: Vec<Option<String>>,
    /// With one source and one sink, the order in the file stands in for a name that is missing or wrong.
    is_chain: bool,
}

impl Names {
    /// The producers that a plugin reads.
    fn producers_of(&self, plugin: &Options, previous: usize) -> Vec<usize> {
        let setting = input(plugin);
        let (names, mut producers) = (setting.list().unwrap_or_default(), Vec::new());
        if names.is_empty() && !self.is_chain && self.outputs.len() > 1 {
            setting.error("is required in a job with several sources, or with transforms and several sinks");
        }
        for name in &names {
            match self.outputs.iter().position(|output| output.as_ref() == Some(name)) {
                Some(producer) if producers.contains(&producer) => {
                    setting.error(format_args!("lists {name} twice, which would repeat each change"));
                }
                Some(producer) => producers.push(producer),
                None if self.is_chain && names.len() == 1 => {
                    setting.warn(format_args!("is {name}, which no plugin outputs; the one before is read"));
                }
                None => setting.error(format_args!("is {name}, but no plugin has that `plugin_output`")),
            }
        }
        if producers.is_empty() { vec![previous] } else { producers }
    }
}

struct Graph<'a> {
    sources: usize,
    transforms: &'a [&'a Options<'a>],
    /// For each transform, its producers, and the ways up to its output.
    inputs: Vec<Vec<usize>>,
    found: Vec<Visit>,
}

#[derive(Clone)]
enum Visit {
    New,
    Begun,
    Done(Vec<Route>),
}

impl Graph<'_> {
    /// The ways into a plugin that reads these producers.
    fn through(&mut self, plugin: &Options, producers: &[usize]) -> Vec<Route> {
        let mut routes = Vec::new();
        for &producer in producers {
            routes.extend(self.out_of(producer));
            if routes.len() > MAX_ROUTES {
                input(plugin).error(format_args!("joins more than {MAX_ROUTES} ways from the sources"));
                routes.truncate(1);
                break;
            }
        }
        routes
    }

    fn out_of(&mut self, producer: usize) -> Vec<Route> {
        let Some(index) = producer.checked_sub(self.sources) else {
            return vec![Route { source: producer, transforms: Vec::new() }];
        };
        match &self.found[index] {
            Visit::Done(routes) => return routes.clone(),
            Visit::Begun => {
                input(self.transforms[index]).error("leads round in a circle and never to the source");
                return vec![Route { source: 0, transforms: Vec::new() }];
            }
            Visit::New => self.found[index] = Visit::Begun,
        }
        let mut routes = self.through(self.transforms[index], &self.inputs[index].clone());
        routes.iter_mut().for_each(|route| route.transforms.push(index));
        self.found[index] = Visit::Done(routes.clone());
        routes
    }
}

pub fn output<'a>(plugin: &'a Options) -> Setting<'a> {
    plugin.any(&["plugin_output", "result_table_name"])
}

fn input<'a>(plugin: &'a Options) -> Setting<'a> {
    plugin.any(&["plugin_input", "source_table_name"])
}
