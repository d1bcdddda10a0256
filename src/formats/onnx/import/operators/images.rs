//! Operators that resample images, and those of object detection.

use super::{Call, Operator, of_rank, one, same_rank};
use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::model::sizes;
use crate::graph::{Dim, Value};
use crate::ops::{
    Builder, Coordinates, Extent, Filter, Interpolation, Outside, Resize, RoiAlign, Rounding,
};
use crate::tensor::Shape;
use crate::tensor::shape::element_count;

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", affine_grid).foreseen(|b, n| of_rank(b, n, b.size(n.input(1)?, 0)?)),
    one("GridSample", grid_sample).foreseen(same_rank),
    one("MaxRoiPool", max_roi_pool).foreseen(same_rank),
    one("NonMaxSuppression", suppress),
    one("Resize", resize).foreseen(same_rank),
    one("RoiAlign", roi_align).foreseen(same_rank),
    one("Upsample", |b, n| by_scales(b, n, Rounding::Floor)).foreseen(same_rank),
];

fn floats(b: &Builder, x: Value) -> Result<Vec<f64>> {
    b[x].expect_float()?;
    b.known_floats(x)
}

fn interpolation(n: &Call, rounding: Rounding) -> Result<Interpolation> {
    let modes = [
        ("nearest", Interpolation::Nearest(rounding)),
        ("linear", Interpolation::Linear),
        ("bilinear", Interpolation::Linear),
        ("cubic", Interpolation::Cubic { a: n.or("cubic_coeff_a", -0.75)? }),
    ];
    n.choice("mode", &modes)
}

/// Upsample and the Resize of opset 10, which differ in how they round along axes that shrink.
fn by_scales(b: &mut Builder, n: &Call, when_shrinking: Rounding) -> Result<Value> {
    let mut x = n.input(0)?;
    let scales = match n.get::<&[f32]>("scales")? {
        Some(listed) => listed.iter().copied().map(f64::from).collect(),
        None => floats(b, n.input(1)?)?,
    };
    let axes: Vec<i64> = (0..b.rank(x)? as i64).collect();
    for (shrinking, rounding) in [(true, when_shrinking), (false, Rounding::Floor)] {
        let how = Resize {
            interpolation: interpolation(n, rounding)?,
            coordinates: Coordinates::Asymmetric,
            antialias: false,
            exclude_outside: false,
        };
        let these =
            scales.iter().map(|&scale| if (scale < 1.0) == shrinking { scale } else { 1.0 });
        x = b.resize(&how, x, &axes, &Extent::scales(&these.collect::<Vec<_>>()))?;
    }
    Ok(x)
}

fn coordinates(b: &Builder, n: &Call) -> Result<Coordinates> {
    Ok(match n.or("coordinate_transformation_mode", "half_pixel")? {
        "half_pixel" => Coordinates::HalfPixel,
        "half_pixel_symmetric" => Coordinates::HalfPixelSymmetric,
        "pytorch_half_pixel" => Coordinates::PytorchHalfPixel,
        "tf_half_pixel_for_nn" => Coordinates::TfHalfPixel,
        "align_corners" => Coordinates::AlignCorners,
        "asymmetric" => Coordinates::Asymmetric,
        "tf_crop_and_resize" => Coordinates::Crop {
            region: floats(b, n.input(1)?)?,
            fill: n.or("extrapolation_value", 0.0)?,
        },
        other => return Err(invalid!("{other:?} is not a coordinate transformation mode")),
    })
}

fn resize(b: &mut Builder, n: &Call) -> Result<Value> {
    if n.opset < 11 {
        return by_scales(b, n, Rounding::Ceil);
    }
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let how = Resize {
        interpolation: interpolation(n, n.choice("nearest_mode", &roundings)?)?,
        coordinates: coordinates(b, n)?,
        antialias: n.flag("antialias")?,
        exclude_outside: n.flag("exclude_outside")?,
    };
    let stretch: fn(Vec<Dim>) -> Extent = Extent::Sizes;
    let policies =
        [("stretch", stretch), ("not_larger", Extent::Within), ("not_smaller", Extent::Covering)];
    let extent = match n.optional(3).filter(|&sizes| b[sizes].element_count() != Dim::int(0)) {
        Some(sizes) => n.choice("keep_aspect_ratio_policy", &policies)?(b.symbolic_ints(sizes)?),
        None => Extent::scales(&floats(b, n.input(2)?)?),
    };
    let x = n.input(0)?;
    let every: Vec<i64> = (0..b.rank(x)? as i64).collect();
    b.resize(&how, x, n.or("axes", &every[..])?, &extent)
}

fn grid_sample(b: &mut Builder, n: &Call) -> Result<Value> {
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest),
        ("cubic", Filter::Cubic),
        ("bicubic", Filter::Cubic),
    ];
    let align_corners = n.flag("align_corners")?;
    let mirror = Outside::Reflection { margin: if align_corners { 0.0 } else { 0.5 } };
    let outsides = [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", mirror)];
    let (filter, outside) = (n.choice("mode", &filters)?, n.choice("padding_mode", &outsides)?);
    b.grid_sample(n.first()?, filter, outside, align_corners)
}

fn affine_grid(b: &mut Builder, n: &Call) -> Result<Value> {
    let [theta, shape] = n.first()?;
    let (shape, align_corners) = (sizes(&b.known_axes(shape)?)?, n.flag("align_corners")?);
    ensure!(matches!(shape.len(), 4 | 5), "expected 4 or 5 sizes, found {shape:?}");
    let (batch, rank) = (b.dim(theta, 0)?, shape.len() - 2);
    b[theta].expect_dims(&[shape[0], rank, rank + 1].map(Dim::from), "the matrices")?;
    let coordinate = |size: usize, position: usize| match align_corners {
        true => 2.0 * position as f64 / (size as f64 - 1.0).max(1.0) - 1.0,
        false => (2.0 * position as f64 + 1.0) / size as f64 - 1.0,
    };
    // So that the product has long rows, each is a whole line of the grid: the line's other coordinates
    // times their factors, plus the term of each column.
    let (dtype, width, lines) = (b[theta].dtype, shape[rank + 1], &shape[2..=rank]);
    let columns = b.tabulate(dtype, &[width, 1], |at| coordinate(width, at[0]))?;
    let rows = b.tabulate(dtype, &[lines, &[rank]].concat(), |at| {
        (rank - 2).checked_sub(at[rank - 1]).map_or(1.0, |axis| coordinate(lines[axis], at[axis]))
    })?;
    let rows = b.reshape(rows, &[element_count(lines)?.into(), rank.into()])?;
    let factors = b.move_axis(theta, 2, 1).and_then(|turned| b.unsqueeze(turned, &[2]))?;
    let parts = b.split(factors, 1, &[1, rank as i64 - 1, 1])?;
    let terms = [
        b.broadcast(parts[1], &[width.into(), Dim::ONE])?,
        b.affine(parts[0], Some(columns), Some(parts[2]))?,
    ];
    let terms = b.concat(&terms, 1)?;
    let terms = b.reshape(terms, &[batch, rank.into(), (width * rank).into()])?;
    let grid = b.matmul(rows, terms)?;
    let dims = shape[2..].iter().chain([&rank]).map(|&size| size.into());
    b.reshape(grid, &Vec::from_iter([batch].into_iter().chain(dims)))
}

fn suppress(b: &mut Builder, n: &Call) -> Result<Value> {
    let limits = [2, 3, 4].map(|position| n.optional(position));
    b.non_max_suppression(n.first()?, limits, n.flag("center_point_box")?)
}

fn roi_align(b: &mut Builder, n: &Call) -> Result<Value> {
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let how = RoiAlign {
        bins: [n.or("output_height", 1)?, n.or("output_width", 1)?],
        samples: n.or("sampling_ratio", 0)?,
        scale: n.or("spatial_scale", 1.0)?,
        half_pixel: n.opset >= 16 && n.choice("coordinate_transformation_mode", &modes)?,
        max: n.choice("mode", &[("avg", false), ("max", true)])?,
    };
    b.roi_align(how, n.first()?)
}

fn max_roi_pool(b: &mut Builder, n: &Call) -> Result<Value> {
    let bins: Shape = n.required("pooled_shape")?;
    ensure!(bins.len() == 2, "expected a pooled height and width, found {bins:?}");
    b.roi_max_pool(n.first()?, [bins[0], bins[1]], n.or("spatial_scale", 1.0)?)
}
