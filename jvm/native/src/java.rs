//! Values and failures on their way to and from Java.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gauss_cdc::engine::panicked;
use gauss_cdc::{Error, Result};
use jni::JNIEnv;
use jni::objects::{JByteArray, JObject, JObjectArray, JString, JThrowable, JValue};

/// Runs the body of a native method. If that fails or panics, Java gets an exception.
pub fn call<'a, T: Default>(env: &mut JNIEnv<'a>, body: impl FnOnce(&mut JNIEnv<'a>) -> Result<T>) -> T {
    guard(|| body(env)).unwrap_or_else(|error| {
        // Where this fails, the JVM has thrown something of its own, such as an OutOfMemoryError.
        let _ = throw(env, &error);
        T::default()
    })
}

fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

fn throw(env: &mut JNIEnv, error: &Error) -> jni::errors::Result<()> {
    if env.exception_check()? {
        return Ok(());
    }
    let message = env.new_string(error.to_string())?;
    let arguments = [JValue::from(&message), JValue::from(error.is_retryable())];
    let exception = env.new_object("gausscdc/GaussCdcException", "(Ljava/lang/String;Z)V", &arguments)?;
    env.throw(JThrowable::from(exception))
}

pub fn read_string(env: &mut JNIEnv, text: &JString) -> Result<String> {
    env.get_string(text).map(String::from).map_err(Error::fatal)
}

pub fn read_strings(env: &mut JNIEnv, array: &JObjectArray) -> Result<Vec<String>> {
    read_each(env, array, |env, item| read_string(env, &item.into()))
}

pub fn read_lists(env: &mut JNIEnv, array: &JObjectArray) -> Result<Vec<Vec<String>>> {
    read_each(env, array, |env, item| read_strings(env, &item.into()))
}

fn read_each<T>(
    env: &mut JNIEnv,
    array: &JObjectArray,
    read: impl Fn(&mut JNIEnv, JObject) -> Result<T>,
) -> Result<Vec<T>> {
    let length = env.get_array_length(array).map_err(Error::fatal)?;
    let read_one = |index| {
        let item =
            env.with_local_frame(8, |env| env.get_object_array_element(array, index).map(|it| read(env, it)));
        item.map_err(Error::fatal)?
    };
    (0..length).map(read_one).collect()
}

/// `None` is null.
pub fn write_string<'a>(env: &mut JNIEnv<'a>, text: Option<String>) -> Result<JString<'a>> {
    text.map_or(Ok(JString::default()), |text| env.new_string(text).map_err(Error::fatal))
}

pub fn write_strings<'a>(env: &mut JNIEnv<'a>, texts: &[String]) -> Result<JObjectArray<'a>> {
    let length = i32::try_from(texts.len()).map_err(Error::fatal)?;
    let array = env.new_object_array(length, "java/lang/String", JObject::null()).map_err(Error::fatal)?;
    for (index, text) in (0..).zip(texts) {
        let text = env.auto_local(env.new_string(text).map_err(Error::fatal)?);
        env.set_object_array_element(&array, index, &text).map_err(Error::fatal)?;
    }
    Ok(array)
}

pub fn write_bytes<'a>(env: &mut JNIEnv<'a>, bytes: &[u8]) -> Result<JByteArray<'a>> {
    if i32::try_from(bytes.len()).is_err() {
        return Err(Error::fatal(
            "a change is larger than 2 GiB, which Java cannot hold. Leave its largest column out",
        ));
    }
    env.byte_array_from_slice(bytes).map_err(Error::fatal)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let error = super::guard::<()>(|| panic!("index {} is out of range", 7)).unwrap_err();
        assert!(error.to_string().contains("index 7 is out of range") && !error.is_retryable(), "{error}");
    }
}
