//! Operators of object detectors: suppression of overlapping boxes, and pooling over regions.

mod boxes;
mod region_kernel;
mod regions;
mod ssd;
mod suppression;
mod yolo;

pub use regions::{RoiAlign, RoiMaxPool};
pub use ssd::{BoxCoding, DetectionOutput};
pub use suppression::NonMaxSuppression;
pub use yolo::YoloBoxes;
