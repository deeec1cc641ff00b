//! Memory for direct I/O, which must start on a sector boundary.

use memmap2::MmapMut;

use super::SECTOR;

const HUGE_PAGE: usize = 2 << 20;
/// A transfer of less than this has too few pages for their size to matter.
const LARGE_BYTES: usize = 32 << 10;

/// A reusable buffer.
#[derive(Default)]
pub(crate) struct SectorBuffer {
    is_lasting: bool,
    plain: Vec<u8>,
    huge: Option<MmapMut>,
}

impl SectorBuffer {
    /// A buffer for many transfers, which is in huge pages once they are large. The disk is handed
    /// each page as a piece of its own, and with small ones it can take nearly twice as long.
    pub fn lasting() -> Self {
        Self { is_lasting: true, ..Self::default() }
    }

    /// That many bytes, rounded up to whole sectors. They are zeros if it has never been written.
    pub fn sectors(&mut self, bytes: usize) -> &mut [u8] {
        let bytes = bytes.next_multiple_of(SECTOR);
        let room = self.huge.as_ref().map_or(LARGE_BYTES, |huge| huge.len() - HUGE_PAGE);
        if self.is_lasting && bytes > room {
            self.huge = huge_pages(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE);
        }
        let (memory, boundary) = match &mut self.huge {
            Some(huge) => (&mut huge[..], HUGE_PAGE),
            None => {
                if self.plain.len() < bytes + SECTOR {
                    self.plain = vec![0; bytes + SECTOR];
                }
                (&mut self.plain[..], SECTOR)
            }
        };
        let start = memory.as_ptr().align_offset(boundary);
        &mut memory[start..start + bytes]
    }
}

fn huge_pages(bytes: usize) -> Option<MmapMut> {
    let memory = MmapMut::map_anon(bytes).ok()?;
    // A system that has none still gives ordinary pages.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Some(memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_whole_sectors_on_a_boundary_as_the_buffer_grows() {
        for mut buffer in [SectorBuffer::default(), SectorBuffer::lasting()] {
            for size in [1, LARGE_BYTES, LARGE_BYTES + 1, 10, HUGE_PAGE, HUGE_PAGE + 1, 0] {
                let sectors = buffer.sectors(size);
                assert_eq!(sectors.len(), size.next_multiple_of(SECTOR));
                assert_eq!(sectors.as_ptr().align_offset(SECTOR), 0);
            }
        }
    }
}
