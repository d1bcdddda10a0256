//! C for the place of an element of a view, from its row and its column.

use super::Code;
use crate::plan::View;

/// The size and the stride of each run of evenly spaced elements, innermost first.
type Runs = Vec<(usize, isize)>;

fn runs(view: &View) -> Runs {
    let mut runs = Runs::new();
    for (&size, &stride) in
        view.shape.iter().zip(&view.strides).rev().filter(|(size, _)| **size != 1)
    {
        match runs.last_mut() {
            Some((inner, step)) if *step * *inner as isize == stride => *inner *= size,
            _ => runs.push((size, stride)),
        }
    }
    runs
}

/// How many neighbouring elements of a view are evenly spaced, and the step between them.
pub fn innermost_run(view: &View) -> (usize, isize) {
    runs(view).first().copied().unwrap_or((1, 0))
}

/// The runs of the columns and those of the rows, unless one straddles both unevenly.
fn split(mut rows: Runs, mut left: usize) -> Option<[Runs; 2]> {
    let mut columns = Runs::new();
    while left > 1 {
        let (size, stride) = *rows.first()?;
        let own = size.min(left);
        if !size.max(left).is_multiple_of(own) {
            return None;
        }
        columns.push((own, stride));
        (left, rows[0]) = (left / own, (size / own, stride * own as isize));
        rows.retain(|(size, _)| *size > 1);
    }
    Some([columns, rows])
}

/// How a pack of neighbouring columns lies in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    /// It is one element.
    Repeated,
    /// It can be loaded or stored at once.
    Aligned,
    Scattered,
}

pub fn spread(view: &View, width: usize) -> Spread {
    let (runs, is_whole) = (runs(view), |count: usize| count.is_multiple_of(width));
    match &runs[..] {
        _ if width == 1 => Spread::Aligned,
        [(size, 0), ..] if is_whole(*size) => Spread::Repeated,
        [(size, 1), outer @ ..] => {
            let steps = outer.iter().map(|(_, stride)| stride.unsigned_abs());
            match steps.chain([*size, view.offset]).all(is_whole) {
                true => Spread::Aligned,
                false => Spread::Scattered,
            }
        }
        _ => Spread::Scattered,
    }
}

impl Code {
    /// The distance from a view's first element to that at a row and a column.
    pub(super) fn offset(
        &mut self,
        view: &View,
        columns: usize,
        [row, column]: [&str; 2],
    ) -> String {
        let terms = match split(runs(view), columns) {
            _ if view.len() == 0 => "0".into(),
            Some([_, outer]) if columns == 1 && column == "0" => self.terms(outer, row),
            Some([inner, outer]) => {
                format!("{} + {}", self.terms(outer, row), self.terms(inner, column))
            }
            None => {
                let index = format!(
                    "({row} * {} + {column})",
                    self.integer(columns as isize, self.is_open)
                );
                self.terms(runs(view), &index)
            }
        };
        format!("int({terms})")
    }

    fn terms(&mut self, mut runs: Runs, index: &str) -> String {
        // A size that is 1 in this run only should not need a kernel of its own.
        if runs.is_empty() {
            runs.push((1, 0));
        }
        let (mut rest, mut terms) = (index.to_string(), Vec::new());
        for (at, &(size, stride)) in runs.iter().enumerate() {
            let own = if at + 1 == runs.len() {
                rest.clone()
            } else {
                let size = self.integer(size as isize, self.is_open);
                let own = format!("{rest} % {size}");
                rest = format!("{rest} / {size}");
                own
            };
            if stride != 0 || runs.len() == 1 {
                terms.push(format!("{own} * {}", self.integer(stride, self.is_open)));
            }
        }
        terms.join(" + ")
    }
}
