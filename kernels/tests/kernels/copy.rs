//! Strided copies.

use odla_kernels::{Exec, Isa, Strided, StridedCopy, Team};

use crate::support::{POOL, Random, offset};

fn check(size: usize, dims: &[usize], source: (Strided, usize), target: (Strided, usize)) {
    let mut random = Random(source.1 as u64);
    let bytes: Vec<u8> = (0..=source.1 * size).map(|_| random.within(0..=254) as u8).collect();
    // Starting at the second byte leaves the elements unaligned.
    let bytes = &bytes[1..];
    let mut expected = vec![255; (target.1 + 16) * size];
    for flat in 0..dims.iter().product() {
        let [from, to] = [source.0, target.0].map(|view| {
            view.offset.wrapping_add_signed(offset(dims, |axis| view.strides[axis], flat)) * size
        });
        expected[to..][..size].copy_from_slice(&bytes[from..][..size]);
    }
    let copy = StridedCopy::new(size, dims, source.0, target.0);
    for (isa, threads) in Isa::available().into_iter().flat_map(|isa| [(isa, 1), (isa, 3)]) {
        let mut found = vec![255; expected.len()];
        let exec = &mut Exec { team: &POOL.team(threads), scratch: &mut [] };
        copy.run(isa, exec, bytes, &mut found[..target.1 * size]);
        assert!(found == expected, "{isa:?}, {dims:?}: {copy:?}");
    }
}

/// A view with gaps, and if it is a source, with reversed and repeated dimensions.
fn random_view(random: &mut Random, dims: &[usize], is_source: bool) -> (usize, Vec<isize>, usize) {
    let padded: Vec<usize> = dims.iter().map(|dim| dim + random.pick(&[0, 0, 0, 1])).collect();
    let (strides, len) = random.permuted_strides(&padded);
    let (mut start, step) = (0, random.pick(&[1, 1, 1, 2]));
    let stride = |(stride, dim): (&usize, &usize)| {
        let sign = if is_source { random.pick(&[1, 1, 1, 1, 0, -1]) } else { 1 };
        if sign < 0 {
            start += stride * step * dim.saturating_sub(1);
        }
        (stride * step) as isize * sign
    };
    let strides = strides.iter().zip(dims).map(stride).collect();
    (start, strides, len * step)
}

#[test]
fn random_views_match_the_reference() {
    let random = &mut Random(1);
    for _ in 0..400 {
        let rank = random.within(0..=4);
        let sizes: &[usize] = if rank < 3 { &[0, 3, 7, 70, 133] } else { &[1, 2, 3, 5, 13] };
        let dims: Vec<usize> = (0..rank).map(|_| random.pick(sizes)).collect();
        let views = [true, false].map(|is_source| random_view(random, &dims, is_source));
        let [source, target] = views
            .each_ref()
            .map(|(offset, strides, len)| (Strided { offset: *offset, strides }, *len));
        check(random.pick(&[1, 2, 4, 4, 8]), &dims, source, target);
    }
}

#[test]
fn images_change_layout_both_ways() {
    for (channels, pixels) in [(3, 5000), (3, 7), (2, 99), (4, 1031), (8, 8), (16, 17), (67, 530)] {
        let (dims, len) = ([2, channels, pixels], 2 * channels * pixels);
        let first = [channels * pixels, pixels, 1].map(|stride| stride as isize);
        let last = [channels * pixels, 1, channels].map(|stride| stride as isize);
        let [first, last] = [&first, &last].map(|strides| (Strided { offset: 0, strides }, len));
        for size in [1, 2, 4] {
            check(size, &dims, first, last);
            check(size, &dims, last, first);
        }
    }
}

#[test]
fn elements_and_short_rows_are_repeated() {
    for (rows, times, len) in [(5000, 2, 1), (77, 3, 1), (300, 4, 9), (41, 8, 64), (9, 2, 65)] {
        let dims = [rows, times, len];
        let [source, target] =
            [[len, 0, 1], [times * len, len, 1]].map(|own| own.map(|stride| stride as isize));
        let [source, target] = [&source, &target].map(|strides| Strided { offset: 0, strides });
        check(4, &dims, (source, rows * len), (target, rows * times * len));
    }
}

#[test]
fn images_are_enlarged_in_either_layout() {
    for [height, width, channels] in [[301, 70, 1], [9, 3, 1], [37, 19, 12], [5, 40, 80]] {
        for times in [2, 3] {
            let dims = [height, times, width, times, channels];
            let (line, len) = (width * times * channels, height * width * channels);
            let source = [width * channels, 0, channels, 0, 1];
            let target = [times * line, line, times * channels, channels, 1];
            let [source, target] = [source, target].map(|own| own.map(|stride| stride as isize));
            let [source, target] = [&source, &target].map(|strides| Strided { offset: 0, strides });
            check(4, &dims, (source, len), (target, len * times * times));
        }
    }
}

#[test]
#[should_panic(expected = "target strides")]
fn an_overlapping_target_is_refused() {
    let view = Strided { offset: 0, strides: &[2, 1] };
    StridedCopy::new(4, &[2, 3], view, view);
}

#[test]
#[should_panic(expected = "for views of")]
fn a_short_slice_is_refused() {
    let view = Strided { offset: 1, strides: &[1] };
    let exec = &mut Exec { team: &Team::solo(), scratch: &mut [] };
    StridedCopy::new(1, &[3], view, view).run(Isa::best(), exec, &[0; 4], &mut [0; 3]);
}
