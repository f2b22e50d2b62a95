//! Turns the bytes of a user's file into UTF-8. chardetng guesses the encoding, and encoding_rs decodes it.
//!
//! ASCII reads the same in UTF-8 and GBK, so the guess waits for the first other byte, however late that comes.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, GBK, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// The size of the sample from which the encoding is guessed.
const SAMPLE_BYTES: usize = 64 << 10;

/// Reads UTF-8, GBK, GB18030, or UTF-16 with a byte order mark, as UTF-8. Any other byte becomes U+FFFD.
pub fn decoded(bytes: impl Read) -> impl Read {
    let without_mark = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    Decoded { ascii: Some(BufReader::with_capacity(SAMPLE_BYTES, without_mark)), rest: None }
}

/// A reader that passes ASCII through, and switches to a decoder at the first other byte.
struct Decoded<R> {
    /// The source, for as long as it has given only ASCII.
    ascii: Option<BufReader<R>>,
    /// The decoder, which takes over the source from the first byte that is not ASCII.
    rest: Option<Decoder<BufReader<R>>>,
}

/// Decodes the sample, then gives any error that ended the sample, then decodes the rest of the source.
type Decoder<R> = DecodeReaderBytes<Chain<Chain<Cursor<Vec<u8>>, DeferredError>, R>, Vec<u8>>;

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(source) = &mut self.ascii {
            let available = source.fill_buf()?;
            let wanted = &available[..available.len().min(buffer.len())];
            let ascii = Encoding::ascii_valid_up_to(wanted);
            if ascii > 0 || wanted.is_empty() {
                return source.read(&mut buffer[..ascii]);
            }
            self.rest = self.ascii.take().map(decoder);
        }
        self.rest.as_mut().map_or(Ok(0), |rest| rest.read(buffer))
    }
}

/// Guesses from a sample whether the source is GBK or UTF-8, and returns a decoder for all of it.
fn decoder<R: Read>(mut source: R) -> Decoder<R> {
    let mut sample = Vec::new();
    let error = source.by_ref().take(SAMPLE_BYTES as u64).read_to_end(&mut sample).err();
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, error.is_none() && sample.len() < SAMPLE_BYTES);
    // The hint makes GBK the guess when nothing fits, as with UTF-8 that has a damaged character. That must stay UTF-8.
    let is_gbk = detector.guess(Some(b"cn"), Utf8Detection::Allow) == GBK && is_valid_gbk(&sample);
    let encoding = if is_gbk { GBK } else { UTF_8 };
    let bytes = Cursor::new(sample).chain(DeferredError(error)).chain(source);
    DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_sniffing(false).build(bytes)
}

/// True if the sample is valid GBK. It may end inside a character.
fn is_valid_gbk(sample: &[u8]) -> bool {
    let mut text = String::with_capacity(3 * sample.len() + 4);
    let (result, _) =
        GBK.new_decoder_without_bom_handling().decode_to_string_without_replacement(sample, &mut text, false);
    result == DecoderResult::InputEmpty
}

/// Returns what a name would be had its file been GBK, if it looks like Chinese that was read as UTF-8.
///
/// A few short words are valid in both: `母婴` in GBK has the bytes of `ĸӤ`. Nothing in the file can tell which is meant.
pub fn reading_as_gbk(name: &str) -> Option<String> {
    let is_western = name.chars().all(|c| c <= 'ÿ') && name.contains(|c: char| c.is_ascii_alphabetic());
    let is_in_doubt = !name.is_ascii() && !is_western && name.chars().all(|c| c.len_utf8() <= 2);
    is_in_doubt.then(|| GBK.decode_without_bom_handling(name.as_bytes()).0.into_owned())
}

/// Returns what a name would be had it been read as UTF-8, if it looks like Chinese in UTF-8 that was read as GBK. That
/// happens to the later part of a file that was joined from both.
pub fn reading_as_utf8(name: &str) -> Option<String> {
    let (bytes, _, is_unmappable) = GBK.encode(name);
    let reading = str::from_utf8(&bytes).ok().filter(|_| !name.is_ascii() && !is_unmappable)?;
    reading.chars().all(|c| c.is_ascii() || ('\u{4e00}'..='\u{9fff}').contains(&c)).then(|| reading.into())
}

/// Returns the line with each `|` put back that was read as the second byte of a GBK character. That happens where the
/// byte before it is a damaged character, or is in another encoding.
pub fn with_swallowed_bars(line: &str) -> String {
    let mut repaired = String::with_capacity(line.len());
    for c in line.chars() {
        match *GBK.encode(c.encode_utf8(&mut [0; 4])).0 {
            [_, b'|'] => repaired.push_str("\u{fffd}|"),
            _ => repaired.push(c),
        }
    }
    repaired
}

/// Holds an error that ended the sample, so that it is returned after the bytes that came before it.
struct DeferredError(Option<io::Error>);

impl Read for DeferredError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::GB18030;

    use super::*;

    fn read(bytes: &[u8]) -> String {
        io::read_to_string(decoded(bytes)).unwrap()
    }

    #[test]
    fn a_few_chinese_characters_read_the_same_in_every_encoding() {
        let words = "设备号 标签 北京 上海 河南省 广东 深圳 重庆 浙江 电信 联通 移动 流失 高价值 新客 老客 会员 男 学生 游戏 \
                     黑名单 已购 沉默 活跃 亳州 漯河 衢州 臺灣 𠮷野家";
        for word in words.split_whitespace() {
            for text in [word.into(), format!("{word}\r\n1\r\n"), format!("md5,tags\n83e9158a,{word}\n")] {
                let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
                assert_eq!(read(&GB18030.encode(&text).0), text);
                assert_eq!(read(text.as_bytes()), text);
                assert_eq!(read(format!("\u{feff}{text}").as_bytes()), text);
                assert_eq!(read(&utf16), text);
            }
        }
    }

    #[test]
    fn a_word_that_is_valid_in_both_encodings_is_read_as_utf8_and_can_be_pointed_out() {
        for word in ["母婴", "女"] {
            assert_eq!(reading_as_gbk(&read(&GBK.encode(word).0)).as_deref(), Some(word));
            assert_eq!(read(&GBK.encode(&format!("{word},男")).0), format!("{word},男"));
        }
        assert_eq!(["vip", "café", "母婴"].map(reading_as_gbk), [None, None, None]);
    }

    #[test]
    fn chinese_text_may_start_late_and_run_past_the_sample() {
        for padding in [SAMPLE_BYTES - 1, 5 * SAMPLE_BYTES] {
            let text = "a".repeat(padding) + &"流失用户,".repeat(SAMPLE_BYTES / 4);
            assert!(read(&GBK.encode(&text).0) == text);
            assert!(read(text.as_bytes()) == text);
        }
    }

    #[test]
    fn a_damaged_character_does_not_garble_the_rest_of_a_utf8_file() {
        let bytes = ["设备号,昵称\na,".as_bytes(), &"流".as_bytes()[..2], "\nb,流失\n".as_bytes()].concat();
        assert_eq!(read(&bytes), "设备号,昵称\na,\u{fffd}\nb,流失\n");
    }

    #[test]
    fn an_error_comes_after_the_text_that_was_read_before_it() {
        let source = "a流失\n".as_bytes().chain(DeferredError(Some(io::Error::other("cut"))));
        let mut text = String::new();
        assert_eq!(decoded(source).read_to_string(&mut text).unwrap_err().to_string(), "cut");
        assert_eq!(text, "a流失\n");
    }
}
