use super::*;

const TWO_COLUMNS: &str = "columns = [{ name = 'time', type = 'time', from = 'Start time' }, { name = 'user' }]";

/// Formats each row as `LINE: CELLS` or `LINE! REASON`, and asserts that the chunk size has no effect.
fn decode_all(definition: &str, input: &[u8]) -> Vec<String> {
    let stream = Arc::new(Stream::parse("test.toml".as_ref(), definition, &Default::default()).unwrap());
    let decode_in_chunks = |size: usize| {
        let (mut decoder, mut rows) = (Decoder::new(stream.clone()), Vec::new());
        let mut visit = |row: DecodedRow<'_>| {
            let format_cells = |cells: &Cells| {
                (0..stream.columns.len()).map(|index| cells.get(index).unwrap_or("-")).collect::<Vec<_>>().join(" ")
            };
            rows.push(row.cells.map_or_else(
                |rejection| format!("{}! {}", row.line, rejection.reason),
                |cells| format!("{}: {}", row.line, format_cells(cells)),
            ));
            Ok(())
        };
        let fed = input.chunks(size).try_for_each(|chunk| decoder.feed(chunk, &mut visit));
        let end = fed.and_then(|()| decoder.finish(&mut visit));
        rows.extend(end.err().map(|error| error.to_string()));
        rows
    };
    let expected = decode_in_chunks(usize::MAX);
    [1, 2, 7].into_iter().for_each(|size| assert_eq!(decode_in_chunks(size), expected));
    expected
}

fn decode_delimited(input: &str) -> Vec<String> {
    decode_all(&format!("format = 'delimited'\n{TWO_COLUMNS}"), input.as_bytes())
}

#[test]
fn every_dialect_gives_the_same_cells_and_line_numbers() {
    for (input, [first, second]) in [
        ("start_time,user\n1,zoë\n2,#7", [2, 3]),
        ("\u{feff}USER;Start Time;\r\n\r\nzoë;1;\r\n;;\r\n#7;2;\r\n", [3, 5]),
        ("sep=|\nUsage, by \"user\n\nuser|starttime\nzoë|1\nuser|starttime\n#7|2\n", [5, 7]),
        ("\"Start\ntime\",user\n1,zoë\n2,#7\n\x1a", [3, 4]),
        ("start time, user\r1, \"zoë\"\r\r2, #7\r", [2, 4]),
        ("\"start time\"\tnote\tuser\n1\t\"a\n\n\"\"b\"\"\"\tzoë\n# gone\n2\t5\" disk\t\"#7\"\n", [2, 6]),
    ] {
        assert_eq!(decode_delimited(input), [format!("{first}: 1 zoë"), format!("{second}: 2 #7")], "{input:?}");
    }
    assert_eq!(
        decode_all(&format!("format = 'csv'\nheader = false\n{TWO_COLUMNS}"), b"1|a,b|c\n2\n"),
        ["1: 1 a,b", "2: 2 -"]
    );
}

#[test]
fn invalid_row_is_reported_and_the_next_is_read() {
    let input = format!("start time,user\n1,Smith, J\n2,{}\n3,ok\n4,\"open\n5,ok\n", "x".repeat(MAX_ROW_BYTES));
    let expected = [
        "2! the row has 3 cells and the header 2; put quotes around a value that holds the separator",
        "3! the line is longer than 64 KiB",
        "4: 3 ok",
        "5! a quote is opened and never closed",
        "6: 5 ok",
    ];
    let many = decode_delimited(&format!("start time,user\r\n1,\"open\r\n{}", "2,ok\r\n".repeat(200)));
    assert_eq!((many.len(), &*many[200]), (201, "202: 2 ok"));
    assert_eq!(decode_delimited(&input), expected);
    assert!(decode_delimited("start time,name\n1,a\n")[0].starts_with("no header row names user;"));
    assert_eq!(decode_delimited("start time,user,User\n"), ["two columns are named user; rename one"]);
}

#[test]
fn json_is_read_by_key_and_path() {
    let definition =
        "format = 'json'\ncolumns = [{ name = 'time', type = 'time' }, { name = 'id', from = 'device.id' }]";
    let rows =
        decode_all(definition, b"{\"Time\":5,\"id\":1,\"device\":{\"id\":\"a\\u0062\"}}\n\n{\"time\":null}\n[1]");
    assert_eq!(rows[..2], ["1: 5 ab", "3: - -"]);
    assert!(rows[2].starts_with("4! the line is not a JSON object"));
}

#[test]
fn protobuf_is_read_by_number() {
    let definition = "format = 'protobuf'\ncolumns = [{ name = 'time', type = 'time' }, { name = 'id' },
        { name = 'dbm', type = 'integer', field = 4, format = 'zigzag' }, { name = 'load', type = 'number' }]";
    let input = b"\x11\x0a\x02\x08\x3c\x12\x02hi\x18\x01\x20\x05\x2d\x00\x00\xc0\x3f\x02\x12\x09\x05\x08";
    let expected = [
        "1: 1970-01-01T00:01:00Z hi -3 1.5",
        "2! the message cannot be read: a field is cut off",
        "3! the message is cut off",
    ];
    assert_eq!(decode_all(definition, input), expected);
    assert!(decode_all(definition, b"\xff\xff\xff\x01")[0].starts_with("message 1 is longer than 64 KiB"));
}

#[test]
fn nmea_takes_its_name_from_the_tracker_and_its_date_from_the_last_fix() {
    let definition = "format = 'nmea'\ncolumns = [{ name = 'device' }, { name = 'time', type = 'time' },
        { name = 'latitude' }, { name = 'longitude' }, { name = 'speed_kmh' }, { name = 'altitude' }]";
    let input = [
        "bus7\r\n".into(),
        format_sentence("GNRMC,235959.50,A,4830.000,S,01115.000,W,1.0,84.4,280226,,"),
        format_sentence("GPGSV,3,1,11"),
        "van2,".to_owned() + &format_sentence("GPGGA,000001,0030.0,N,10000.0,E,1,08,0.9,545.4,M,,,,"),
        format_sentence("GPRMC,000002,V,,,,,,,010326,,"),
        "$GPGGA,1*00\r\n".into(),
    ];
    let expected = [
        "2: bus7 2026-02-28T23:59:59.500Z -48.5 -11.25 1.852 -",
        "4: van2 2026-03-01T00:00:01Z 0.5 100 - 545.4",
        "5! the receiver has no fix",
        "6! the sentence has a wrong checksum",
    ];
    assert_eq!(decode_all(definition, input.concat().as_bytes()), expected);
}

#[test]
fn row_that_starts_like_a_comment_is_read() {
    assert_eq!(decode_delimited("user,start time\n# 7,1\n# note\n# a, long, note\nb,2\n"), ["2: 1 # 7", "5: 2 b"]);
    let definition = "format = 'csv'\nheader = false\ncolumns = [{ name = 'user' }, { name = 'time', type = 'time' }]";
    assert_eq!(decode_all(definition, b"# note, with commas\n# 7;1\n"), ["2: # 7 1"]);
}

const NMEA_TIMES: &str = "format = 'nmea'\ncolumns = [{ name = 'time', type = 'time' }]";

fn format_sentence(body: &str) -> String {
    format!("${body}*{:02X}\r\n", body.bytes().fold(0, |sum, byte| sum ^ byte))
}

fn format_gga(clock: &str, quality: u8) -> String {
    format_sentence(&format!("GPGGA,{clock},0030.0,N,10000.0,E,{quality},08,0.9,545.4,M,,,,"))
}

fn format_rmc(mode: char) -> String {
    format_sentence(&format!("GPRMC,180000,A,4830.000,N,01115.000,E,1.0,84.4,010326,,,{mode}"))
}

#[test]
fn gga_in_a_file_follows_the_last_fix_after_a_long_gap() {
    let input = [format_rmc('A'), format_gga("175959", 1), format_gga("080000", 1), format_gga("230000", 2)];
    let expected = ["2: 2026-03-01T17:59:59Z", "3: 2026-03-02T08:00:00Z", "4: 2026-03-02T23:00:00Z"];
    assert_eq!(decode_all(NMEA_TIMES, input.concat().as_bytes())[1..], expected);
}

#[test]
fn live_gga_after_days_of_silence_is_dated_by_its_arrival() {
    let (stream, mut times) =
        (Stream::parse("test.toml".as_ref(), NMEA_TIMES, &Default::default()).unwrap(), Vec::new());
    let mut decoder = Decoder::new(Arc::new(stream));
    for (arrival, sentence) in
        [("2026-03-01T18:00:01Z", format_rmc('A')), ("2026-03-04T08:00:01Z", format_gga("080000", 1))]
    {
        decoder.set_arrival_time(arrival.parse::<jiff::Timestamp>().unwrap().as_microsecond());
        let mut visit = |row: DecodedRow<'_>| {
            times.push(row.cells.unwrap().get(0).unwrap().to_owned());
            Ok(())
        };
        decoder.feed(sentence.as_bytes(), &mut visit).unwrap();
    }
    assert_eq!(times, ["2026-03-01T18:00:00Z", "2026-03-04T08:00:00Z"]);
}

#[test]
fn simulated_and_manual_fixes_are_rejected() {
    for sentence in [format_rmc('S'), format_rmc('M'), format_gga("080000", 7), format_gga("080000", 8)] {
        assert_eq!(decode_all(NMEA_TIMES, sentence.as_bytes()), ["1! the fix is simulated or entered by hand"]);
    }
}

#[test]
fn random_input_is_independent_of_chunk_size() {
    let (mut random, alphabet) = (fastrand::Rng::with_seed(9), "\"\",,;\r\n\n$*0{}:é\u{8}\u{12} ".as_bytes());
    for format in ["delimited'\nheader = false #", "json", "protobuf", "nmea", "thrift-binary", "thrift-compact"] {
        let definition =
            format!("format = '{format}'\ncolumns = [{{ name = 'time', type = 'time' }}, {{ name = 'device' }}]");
        for _ in 0..100 {
            decode_all(&definition, &(0..80).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<Vec<_>>());
        }
    }
}

const XML_STREAM: &str = "format = 'xml'\nrecord = '/log/row'
    columns = [{ name = 'time', type = 'time', from = '@at' }, { name = 'user', from = 'user/name' }]";

#[test]
fn xml_is_read_by_path_in_any_spelling() {
    let input = "\u{feff}<?xml version='1.0'?>\r\n<!-- a > b --><x:Log xmlns:x='urn:x'><head><row at='0'/></head>\r\n\
        <x:Row At='1>'><user>\r\n<name> zo&#xEB; &amp;<![CDATA[ <b>]]></name></user><name>no</name></x:Row>\r\n\
        <row at=\"2\"><user name='a &lt; b'/></row><row/></x:Log>\r\n";
    assert_eq!(decode_all(XML_STREAM, input.as_bytes()), ["3: 1> zoë & <b>", "5: 2 a < b", "5: - -"]);
    assert_eq!(decode_all(XML_STREAM, b"<log/>"), [""; 0]);
}

#[test]
fn xml_entities_are_not_expanded_and_invalid_records_are_rejected() {
    let input = "<!DOCTYPE log [<!ENTITY own 'a'><!ENTITY file SYSTEM 'other.txt'>]><log>
        <row><user><name>&file;</name></user></row>
        <row><user><name>a</name><name>b</name></user></row>
        <row><user><name>a&b</name></user></row>
        <row at='5'/></log>";
    let expected = [
        "2! only XML's own entities are expanded: &file;",
        "3! the record has several values at ./user/name",
        "4! an & must be written as &amp;",
        "5: 5 -",
    ];
    assert_eq!(decode_all(XML_STREAM, input.as_bytes()), expected);
    for (input, expected) in [
        ("<log><row at='&own;'/></log>".into(), "1! an attribute cannot be read"),
        (format!("<log><row>{}</row></log>", "<a>text</a>".repeat(6000)), "1! the record is longer than 64 KiB"),
        ("<log><row at='1'>".into(), "the document is cut off inside <row>"),
        ("<log>\n<row></log>".into(), "line 2 is not well-formed XML"),
        ("<log><item at='1'/></log>".into(), "no element is at the `record` path /log/row"),
        ("<a>".repeat(300), "line 1 is not well-formed XML"),
    ] {
        let rows = decode_all(XML_STREAM, input.as_bytes());
        assert!(rows.len() == 1 && rows[0].starts_with(expected), "{rows:?}");
    }
}

#[test]
fn thrift_is_read_by_id_in_both_protocols_with_or_without_frames() {
    let columns = "columns = [{ name = 'time', type = 'time' }, { name = 'id', field = '3.1' }, { name = 'on' }]";
    // 1: i64 -5, 2: list<bool> [true], 3: { 1: "hi", 2: true }
    let binary = &b"\x0a\0\x01\xff\xff\xff\xff\xff\xff\xff\xfb\x0f\0\x02\x02\0\0\0\x01\x01\x0c\0\x03\x0b\0\x01\0\0\0\x02hi\x02\0\x02\x01\0\0"[..];
    let compact = &b"\x16\x09\x19\x11\x01\x1c\x18\x02hi\x11\0\0"[..];
    for (format, message) in [("thrift-binary", binary), ("thrift-compact", compact)] {
        let framed = [&(message.len() as u32).to_be_bytes(), message].concat();
        for input in [message.repeat(2), framed.repeat(2)] {
            for format in [format, "thrift"] {
                let definition = format!("format = '{format}'\n{columns}");
                assert_eq!(decode_all(&definition, &input), ["1: -5 hi true", "2: -5 hi true"]);
                assert_eq!(decode_all(&definition, &input[..input.len() - 1])[1], "2! the struct is cut off");
            }
        }
    }
}
