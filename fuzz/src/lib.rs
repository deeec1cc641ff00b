//! What the fuzz targets do with an input. Each panics only if Yizhan is wrong.
//! `scripts/fuzz` runs them.

mod filters;
mod frames;
mod recovery;
mod remoting;

pub use filters::filters;
pub use frames::frames;
pub use recovery::recovery;
pub use remoting::remoting;

#[cfg(test)]
mod tests {
    #[test]
    fn random_inputs_pass() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let input =
                Vec::from_iter((0..random.usize(..24)).map(|_| random.u8(..) >> random.u8(..8)));
            [super::recovery, super::frames, super::filters, super::remoting]
                .iter()
                .for_each(|target| target(&input));
        }
    }
}
