//! The native methods of `gausscdc.Native`, over [`gauss_cdc::engine`].
//!
//! Java holds numbers, never pointers, so no order of calls can touch freed memory. Every error and every
//! panic leaves as a `GaussCdcException`.

#![allow(non_snake_case)]

mod frame;
mod java;
mod layout;
mod session;
mod value;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use frame::Encoder;
use gauss_cdc::engine::{self, Next, Source};
use gauss_cdc::{Error, Job, Report, Result};
use java::{call, read_lists, read_string, read_strings, write_bytes, write_string, write_strings};
use jni::JNIEnv;
use jni::objects::{JByteArray, JClass, JObjectArray, JString};
use jni::sys::{jboolean, jint, jlong};
use layout::Layouts;
use session::{Role, Session};

/// A reader, and what may be used without waiting for it.
struct Reading {
    state: Mutex<(engine::Reader, Encoder)>,
    arrival: std::sync::Arc<tokio::sync::Notify>,
    monitor: Box<dyn Fn() -> Report + Send + Sync>,
}

/// The options are a URL, and then names and values in turn.
async fn source(options: Vec<String>) -> Result<Source> {
    let (url, options) = options.split_first().ok_or_else(|| Error::invalid_job("the job has no URL"))?;
    let pairs = options.as_chunks().0.iter();
    let job = pairs.fold(Job::builder(url), |job, [name, value]| job.option(name, value)).build()?;
    job.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Source::new(&job)
}

fn with_reader<T>(
    handle: jlong,
    work: impl FnOnce(&Session, &mut engine::Reader, &mut Encoder) -> Result<T>,
) -> Result<T> {
    let session = Session::get(handle)?;
    let (reader, encoder) = &mut *session.reading()?.state.lock().unwrap_or_else(PoisonError::into_inner);
    work(&session, reader, encoder)
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_window(_: JNIEnv, _: JClass) -> jint {
    engine::WINDOW as jint
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_open(mut env: JNIEnv, _: JClass) -> jlong {
    call(&mut env, |_| Session::open())
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_close(mut env: JNIEnv, _: JClass, handle: jlong) {
    call(&mut env, |_| {
        Session::close(handle);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_nextLog<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    handle: jlong,
) -> JString<'a> {
    call(&mut env, |env| write_string(env, Session::get(handle).ok().and_then(|session| session.next_log())))
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_describe<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    handle: jlong,
    options: JObjectArray,
) -> JObjectArray<'a> {
    call(&mut env, |env| {
        let session = Session::get(handle)?;
        let options = read_strings(env, &options)?;
        let tables = session.run(async { source(options).await?.tables().await })?;
        write_strings(env, &Vec::from_iter(tables.iter().flat_map(|table| layout::describe(table))))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_enumerate(
    mut env: JNIEnv,
    _: JClass,
    handle: jlong,
    options: JObjectArray,
    layouts: JObjectArray,
    states: JObjectArray,
    is_exact: jboolean,
) {
    call(&mut env, |env| {
        let (session, layouts) = (Session::get(handle)?, Layouts::parse(&read_lists(env, &layouts)?)?);
        let (source, states) =
            (session.run(source(read_strings(env, &options)?))?, read_strings(env, &states)?);
        let check = Box::new(move |table: &_| layouts.bind(table).map(drop));
        let (enumerator, work) = engine::Enumerator::new(&source, &states, is_exact != 0, check)?;
        session.start(Role::Enumerator(enumerator), work)
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_nextSplit<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    handle: jlong,
) -> JObjectArray<'a> {
    call(&mut env, |env| {
        let session = Session::get(handle)?;
        let (kind, text) = match session.wait(session.enumerator()?.next())?? {
            Next::Checkpoint => ("CHECKPOINT", String::new()),
            Next::Chunk(text) => ("CHUNK", text),
            Next::Stream(text) => ("STREAM", text),
            Next::End => ("END", String::new()),
        };
        write_strings(env, &[kind.to_owned(), text])
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_finish(mut env: JNIEnv, _: JClass, handle: jlong, chunk: jlong) {
    call(&mut env, |_| Session::get(handle)?.enumerator().map(|it| it.finish(chunk.cast_unsigned())));
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_enumeratorState<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    handle: jlong,
) -> JString<'a> {
    call(&mut env, |env| {
        let session = Session::get(handle)?;
        write_string(env, session.wait(session.enumerator()?.state())??)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_read(
    mut env: JNIEnv,
    _: JClass,
    handle: jlong,
    options: JObjectArray,
    layouts: JObjectArray,
) {
    call(&mut env, |env| {
        let (session, layouts) = (Session::get(handle)?, Layouts::parse(&read_lists(env, &layouts)?)?);
        let (reader, work) = engine::Reader::new(&session.run(source(read_strings(env, &options)?))?);
        let (arrival, monitor) = (reader.arrival(), Box::new(reader.monitor()));
        let state = Mutex::new((reader, Encoder::new(layouts)));
        session.start(Role::Reader(Reading { state, arrival, monitor }), work)
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_addSplit(
    mut env: JNIEnv,
    _: JClass,
    handle: jlong,
    text: JString,
) -> jboolean {
    call(&mut env, |env| {
        let text = read_string(env, &text)?;
        with_reader(handle, |_, reader, _| reader.add(&text).map(|()| reader.has_stream().into()))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_nextFrame<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    handle: jlong,
    patience_ms: jint,
) -> JByteArray<'a> {
    call(&mut env, |env| {
        with_reader(handle, |session, reader, encoder| {
            let mut step = reader.poll()?;
            if step.is_none() && patience_ms > 0 {
                let patience = Duration::from_millis(patience_ms.unsigned_abs().into());
                step = session
                    .wait(async { tokio::time::timeout(patience, reader.next()).await })?
                    .ok()
                    .transpose()?;
            }
            match step {
                Some(step) => write_bytes(env, encoder.encode(&step)?),
                None => Ok(JByteArray::default()),
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_awaitFrame(mut env: JNIEnv, _: JClass, handle: jlong) {
    call(&mut env, |_| {
        let session = Session::get(handle)?;
        session.wait(session.reading()?.arrival.notified())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_readerState<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    handle: jlong,
) -> JString<'a> {
    call(&mut env, |env| write_string(env, with_reader(handle, |_, reader, _| reader.state())?))
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_position(mut env: JNIEnv, _: JClass, handle: jlong) -> jlong {
    call(&mut env, |_| with_reader(handle, |_, reader, _| Ok(reader.position().cast_signed())))
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_confirm(mut env: JNIEnv, _: JClass, handle: jlong, position: jlong) {
    call(&mut env, |_| {
        with_reader(handle, |_, reader, _| {
            reader.confirm(position.cast_unsigned());
            Ok(())
        })
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_gausscdc_Native_lagBytes(mut env: JNIEnv, _: JClass, handle: jlong) -> jlong {
    call(&mut env, |_| {
        let report = Session::get(handle).and_then(|session| Ok((session.reading()?.monitor)()));
        Ok(report.ok().and_then(|report| report.lag_bytes).unwrap_or(0).cast_signed())
    })
}
