//! The files in which a model keeps weights: where they may be, and which may be replaced.

use std::path::{Component, Path, PathBuf};

use super::proto::TensorFields;
use super::read::Source;
use crate::error::{Result, ensure};
use crate::formats::file::{self, Staged, claims};

/// What a tensor says of its external data under `key`.
pub fn entry<'a>(fields: &'a TensorFields, key: &str) -> Option<&'a str> {
    fields.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

/// The real path of the `location` that the file `model` names.
///
/// It must lie under the model's folder, or under that of the model's own real path. In a Hugging
/// Face cache both files are links into one folder of blobs.
pub fn locate(model: &Path, location: &Path) -> Result<PathBuf> {
    let plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        location.components().all(plain),
        "the path must be relative and without `..`, found {location:?}"
    );
    let folder = file::real_folder(model).map_err(file::unreadable)?;
    let path = file::real_path(&folder.join(location)).map_err(file::unreadable)?;
    let is_under = |folder: &Path| path.starts_with(folder);
    let is_inside = is_under(&folder)
        || file::real_path(model).is_ok_and(|model| model.parent().is_some_and(is_under));
    ensure!(is_inside, "a link leads out of the model's folder, to {}", path.display());
    Ok(path)
}

/// Writes `model` to `path`, and its `weights` to the `location` that it names. Neither file is
/// replaced until both have been written.
pub fn store<'a>(
    path: &Path,
    model: &[u8],
    location: &str,
    weights: impl IntoIterator<Item = &'a [u8]>,
) -> Result<()> {
    let (data, shown) = (path.with_file_name(location), path.display());
    ensure!(path.is_file() || !path.exists(), "a model with external data needs a file: {shown}");
    let real = locate(path, location.as_ref()).map_err(|error| error.within(data.display()))?;
    // The caller did not name this file, and a model that was renamed may still depend on it.
    ensure!(
        !real.exists() || has_data_in(path, &real),
        "the weights would replace {}, which is not the external data of {shown}",
        data.display()
    );
    claims::job(|| {
        claims::write(path, "the saved model")?;
        claims::write(&data, "the saved weights")
    })?;
    [Staged::of(&data, weights)?, Staged::of(path, [model])?]
        .into_iter()
        .try_for_each(Staged::commit)
}

/// Whether there is a model at `path` that keeps an initializer at the real path `data`.
fn has_data_in(path: &Path, data: &Path) -> bool {
    let model = Source::open(path).and_then(|source| source.decode());
    let tensors = model.iter().flat_map(|model| &model.graph).flat_map(|graph| &graph.initializers);
    let mut locations = tensors.filter_map(|tensor| entry(&tensor.fields, "location"));
    locations.any(|location| locate(path, location.as_ref()).is_ok_and(|own| own == data))
}
