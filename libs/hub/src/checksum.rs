//! The hashes that the hub gives as a file's ETag: SHA-256 for a large file, and git's object id for any other.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use aws_lc_rs::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};

const READ_BYTES: usize = 1 << 20;

/// A mirror may give an ETag that is no hash.
pub fn is_hash(etag: &str) -> bool {
    is_hex(etag, 64) || is_hex(etag, 40)
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the file has this size, if one is known, and this ETag, if that is a hash.
pub fn matches(path: &Path, etag: &str, size: Option<u64>) -> io::Result<bool> {
    let length = path.metadata()?.len();
    let hashes_to_etag = |algorithm, prefix: &str| {
        digest(algorithm, prefix, path).map(|digest| digest.eq_ignore_ascii_case(etag))
    };
    Ok(match etag.len() {
        _ if size.is_some_and(|size| size != length) => false,
        _ if !is_hash(etag) => true,
        64 => hashes_to_etag(&SHA256, "")?,
        // Artifact stores give the SHA-1 of the bytes alone.
        _ => hashes_to_etag(&SHA1, &format!("blob {length}\0"))? || hashes_to_etag(&SHA1, "")?,
    })
}

fn digest(algorithm: &'static Algorithm, prefix: &str, path: &Path) -> io::Result<String> {
    let (mut hash, mut file) =
        (Context::new(algorithm), BufReader::with_capacity(READ_BYTES, File::open(path)?));
    hash.update(prefix.as_bytes());
    while let bytes @ [_, ..] = file.fill_buf()? {
        hash.update(bytes);
        let read = bytes.len();
        file.consume(read);
    }
    Ok(hex::encode(hash.finish()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_matches_only_its_own_size_and_hash() {
        // From `sha256sum`, `git hash-object` and `sha1sum`.
        let hashes = [
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
            "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f",
            "a9993e364706816aba3e25717850c26c9cd0d89d",
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        for (content, is_right) in [("abc", true), ("abd", false)] {
            std::fs::write(&file, content).unwrap();
            for hash in hashes {
                assert_eq!(matches(file.path(), hash, None).unwrap(), is_right, "{content}, {hash}");
            }
        }
        let sized = [3, 4].map(|size| matches(file.path(), "version-7", Some(size)).unwrap());
        assert_eq!(sized, [true, false]);
    }
}
