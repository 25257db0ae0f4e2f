//! The media filter's two lists.

use foldhash::HashSet;

use super::matcher::{Matcher, MatcherBuilder};

const EXTENSIONS: &[&str] = &[
    "apng avif bmp cur gif heic heif ico jfif jpe jpeg jpg jxl png svg svgz tif tiff wbmp webp",
    "3g2 3gp asf avi cmfv f4f f4v flv ismv m2ts m4s m4v mkv mov mp4 mpeg mpg ogv rmvb ts webm wmv",
    "aac ac3 aif aiff amr cmfa flac isma m4a mid midi mp3 oga ogg opus wav weba wma",
    "f4m m3u m3u8 mpd",
    "eot otf ttc ttf woff woff2",
    "cjs js mjs",
    "css",
];

const CONTENT_TYPES: &[&str] = &[
    "image/*",
    "video/* application/mp4 application/ogg",
    "audio/*",
    "application/vnd.apple.mpegurl application/x-mpegurl application/mpegurl application/dash+xml",
    "application/vnd.ms-sstr+xml application/f4m application/f4m+xml",
    "font/* application/font-* application/x-font* application/x-woff application/vnd.ms-fontobject",
    "application/vnd.ms-opentype",
    "text/javascript* text/x-javascript text/ecmascript text/x-ecmascript text/jscript text/js text/vbscript",
    "application/javascript application/x-javascript application/ecmascript application/x-ecmascript",
    "text/css",
];

/// An extension and its dot fit one `u128`.
const MAX_EXTENSION: usize = 15;

/// What is media, and the exceptions.
pub(super) struct List {
    pub media: Vec<String>,
    pub removed: Vec<String>,
}

pub(super) struct Lists {
    pub extensions: List,
    pub content_types: List,
}

impl Default for Lists {
    fn default() -> Self {
        let list = |lines: &[&str]| List {
            media: lines.iter().flat_map(|line| line.split(' ')).map(String::from).collect(),
            removed: Vec::new(),
        };
        Self { extensions: list(EXTENSIONS), content_types: list(CONTENT_TYPES) }
    }
}

impl Lists {
    pub fn build(self) -> Media {
        let packed = |list: &[String]| -> HashSet<_> {
            list.iter().filter_map(|extension| pack_extension(&format!(".{extension}"))).collect()
        };
        let matcher = |list: &[String]| {
            let mut keys = MatcherBuilder::default();
            for content_type in list {
                keys.add(content_type, 0);
            }
            keys.build()
        };
        Media {
            extensions: &packed(&self.extensions.media) - &packed(&self.extensions.removed),
            content_types: matcher(&self.content_types.media),
            removed_content_types: matcher(&self.content_types.removed),
        }
    }
}

pub(super) struct Media {
    extensions: HashSet<u128>,
    content_types: Matcher,
    removed_content_types: Matcher,
}

impl Media {
    #[inline]
    pub fn has_path(&self, path: &str) -> bool {
        pack_extension(path).is_some_and(|extension| self.extensions.contains(&extension))
    }

    pub fn has_content_type(&self, value: &str, scratch: &mut String) -> bool {
        let essence = value.split([';', ',']).next().unwrap_or(value).trim();
        self.content_types.get(essence, scratch).is_some() && self.removed_content_types.get(essence, scratch).is_none()
    }
}

/// The last dot and what follows, in lower case, as a number. Where a `/` is among it, it equals no listed extension.
#[inline]
fn pack_extension(path: &str) -> Option<u128> {
    const ONES: u128 = u128::MAX / 0xff;
    const LOW_BITS: u128 = ONES * 0x7f;
    let path = path.as_bytes();
    let tail = match path.last_chunk() {
        Some(tail) => u128::from_be_bytes(*tail),
        None => path.iter().fold(0, |tail, &byte| tail << 8 | u128::from(byte)),
    };
    let others = tail ^ (ONES * u128::from(b'.'));
    let dots = !(((others & LOW_BITS) + LOW_BITS) | others | LOW_BITS);
    // Bit 6 is set in letters and clear in digits; bit 5 makes a letter small.
    let lower_case = tail | (tail >> 1 & (ONES * 0x20));
    (dots != 0).then(|| lower_case & (dots ^ (dots - 1)))
}

/// An extension as people write it: `jpg`, `.jpg` or `*.jpg`.
pub(super) fn check_extension(text: &str) -> Result<&str, String> {
    let extension = text.trim_start_matches(['*', '.']);
    if (1..=MAX_EXTENSION).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Ok(extension);
    }
    Err(format!("{text:?} is not an extension: give up to {MAX_EXTENSION} letters and digits, such as \"jpg\""))
}

pub(super) fn check_content_type(text: &str) -> Result<&str, String> {
    if text.contains(['/', '*']) && !text.ends_with('/') && !text.contains([';', ',', ' ']) {
        return Ok(text);
    }
    Err(format!("{text:?} is not a content type: write it like \"text/css\" or \"image/*\""))
}
