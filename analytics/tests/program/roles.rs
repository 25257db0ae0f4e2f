//! Named users, their roles on every route, a reverse proxy's users, and the audit table.

use serde_json::{Value, json};

use crate::server::Server;
use crate::support::{StoreFixture, build_request, check_equal, wait_until};

const ROLES: [&str; 4] = ["viewer", "support", "analyst", "admin"];
const SHARED_TOKEN: &str = "0123456789abcdef";
const PROXY_TOKEN: &str = "fedcba9876543210";

fn create_store() -> StoreFixture {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_request(0, "alice")]);
    fixture
}

fn format_authorization(token: &str) -> String {
    format!("Authorization: Bearer {}", token.trim())
}

/// Adds the user `name`, and returns its header.
fn add_user(fixture: &StoreFixture, name: &str, role: &str) -> String {
    format_authorization(&fixture.get_stdout(&["user", "add", name, "--role", role]))
}

#[test]
fn every_route_enforces_its_role_and_audits_personal_data() {
    let fixture = create_store();
    let headers = ROLES.map(|role| add_user(&fixture, role, role));
    let server = Server::start(&fixture, &["serve", "--sql-time", "5m"]);
    let description: Value = serde_json::from_str(&server.get("/openapi.json").1).unwrap();
    let mut expected_rows = Vec::new();
    for (template, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let Some(role) = operation["x-role"].as_str() else {
                assert!(["/health", "/api/streams/{name}"].contains(&template.as_str()), "{template} has no role");
                continue;
            };
            let example = &operation["x-example"];
            let request = format!("{} {}", method.to_uppercase(), example["path"].as_str().unwrap_or(template));
            let body = example["body"].as_str().unwrap_or_default().as_bytes();
            assert_eq!(server.send_request(&request, "", body).0, 401, "{request}");
            let required_index = ROLES.iter().position(|&name| name == role).unwrap();
            for index in required_index.saturating_sub(1)..=required_index {
                let (status, response) = server.send_request(&request, &headers[index], body);
                assert_eq!(status, if index == required_index { 200 } else { 403 }, "{request}: {response}");
                if required_index > 0 {
                    expected_rows.push(format!("{},{}", ROLES[index], status == 200));
                }
            }
        }
    }
    let sql = "SELECT user_name, allowed FROM access_audit WHERE client = '127.0.0.1' ORDER BY time";
    assert_eq!(fixture.query_csv(sql), expected_rows.join(" "));
    let commands =
        fixture.query("SELECT detail FROM access_audit WHERE action = 'sql' AND client IS NULL ORDER BY time");
    assert_eq!((commands.len(), &commands[0]["detail"]), (2, &json!(sql)));
}

#[test]
fn tables_with_personal_data_need_analyst_and_the_audit_table_needs_admin() {
    let fixture = StoreFixture::new(&["--jobs", "jobs"]);
    fixture.write("jobs/usage_1d.sql", "-- every: 1d\n-- input: records\nSELECT subscriber FROM records");
    fixture.import(&[build_request(0, "alice")]);
    let headers = ROLES.map(|role| add_user(&fixture, role, role));
    let server = Server::start(&fixture, &["serve", "--sql-time", "5m", "--token", SHARED_TOKEN]);
    for (table, required_index) in
        [("usage_1h", 0), ("usage_1d", 2), ("records", 2), ("receipts", 2), ("access_audit", 3)]
    {
        for (index, header) in headers.iter().enumerate() {
            let is_listed = server.send_request("GET /api/tables", header, b"").1.contains(&format!("\"{table}\""));
            assert_eq!(is_listed, index >= required_index, "{table} for {}", ROLES[index]);
            for path in [format!("tables/{table}"), format!("tables/{table}/series"), format!("windows?table={table}")]
            {
                let status = server.send_request(&format!("GET /api/{path}"), header, b"").0;
                assert_eq!(status, if is_listed { 200 } else { 403 }, "{path} for {}", ROLES[index]);
            }
        }
    }
    assert!(!server.send_request("GET /api/usage?every=1d", &headers[0], b"").1.contains("alice"));
    let shared_header = format_authorization(SHARED_TOKEN);
    for sql in [
        "SELECT * FROM access_audit",
        "SELECT (SELECT max(detail) FROM datafusion.public.\"access_audit\")",
        "EXPLAIN ANALYZE WITH a AS (SELECT * FROM ACCESS_AUDIT b) SELECT count(*) FROM a",
    ] {
        let statuses =
            [&shared_header, &headers[3]].map(|header| server.send_request("POST /api/sql", header, sql.as_bytes()).0);
        assert_eq!(statuses, [403, 200], "{sql}");
    }
    server.send_request("GET /api/tables/records?filter=subscriber%3Da%40b", &shared_header, b"");
    assert_eq!(
        fixture.query("SELECT user_name, role, action, detail FROM access_audit WHERE subscriber = 'a@b'"),
        [
            json!({"user_name": "(shared token)", "role": "analyst", "action": "table", "detail": "GET /api/tables/records filter=subscriber=a@b"})
        ]
    );
}

#[test]
fn user_changes_reach_a_running_server() {
    let fixture = create_store();
    let server = Server::start(&fixture, &["serve"]);
    let wait_for_status = |header: &str, status| {
        wait_until(|| check_equal(server.send_request("GET /api/tables/records", header, b"").0, status));
    };
    wait_for_status("", 200);
    let header = add_user(&fixture, " Kim ", "Viewer");
    wait_for_status("", 401);
    wait_for_status(&header, 403);
    assert!(fixture.run_with_status(1, &["user", "add", "KIM", "--role", "admin"]).contains("kim exists"));
    fixture.get_stdout(&["user", "set-role", "kim", "analyst"]);
    assert_eq!(fixture.get_stdout(&["user", "list"]), "kim\tanalyst\ttoken\n");
    wait_for_status(&header, 200);
    let new_header = format_authorization(&fixture.get_stdout(&["user", "reset-token", "kim"]));
    wait_for_status(&header, 401);
    wait_for_status(&new_header, 200);
    fixture.get_stdout(&["user", "remove", "kim"]);
    wait_for_status(&new_header, 401);
    wait_for_status("", 401);
    assert!(fixture.run_with_status(1, &["user", "remove", "kim"]).contains("no user kim"));
    assert_eq!(fixture.query_csv("SELECT count(*) FROM access_audit WHERE action = 'user'"), "4");
}

#[test]
fn a_proxy_names_users_only_with_its_token() {
    let fixture = create_store();
    assert_eq!(fixture.get_stdout(&["user", "add", "kim", "--role", "support", "--no-token"]), "");
    let arguments = ["serve", "--proxy-token", PROXY_TOKEN, "--token", SHARED_TOKEN, "--role-header", "X-Groups"];
    let server = Server::start(&fixture, &arguments);
    for (token, lines, expected) in [
        (PROXY_TOKEN, "X-Forwarded-User: Kim\r\nX-Groups: admin", Ok(["kim", "support"])),
        (PROXY_TOKEN, "X-Forwarded-User: lee\r\nX-Groups: staff, Analyst,viewer", Ok(["lee", "analyst"])),
        (
            PROXY_TOKEN,
            "X-Forwarded-User: kim\r\nOrigin: https://a.example\r\nX-Forwarded-Host: a.example",
            Ok(["kim", "support"]),
        ),
        (SHARED_TOKEN, "X-Forwarded-User: lee\r\nX-Groups: admin", Ok(["(shared token)", "analyst"])),
        (PROXY_TOKEN, "X-Forwarded-User: lee", Err(403)),
        (PROXY_TOKEN, "X-Groups: admin", Err(403)),
        (PROXY_TOKEN, "X-Forwarded-User: kim\r\nX-Forwarded-User: lee", Err(403)),
        (PROXY_TOKEN, "X-Forwarded-User: kim\r\nSec-Fetch-Site: cross-site", Err(403)),
        ("", "X-Forwarded-User: kim", Err(401)),
    ] {
        let (status, body) =
            server.send_request("GET /api/me", &format!("{}\r\n{lines}", format_authorization(token)), b"");
        let caller: Value = serde_json::from_str(&body).unwrap();
        let identity = ["user", "role"].map(|name| caller[name].as_str().unwrap_or_default());
        assert_eq!(if status == 200 { Ok(identity) } else { Err(status) }, expected, "{lines}");
    }
}

#[test]
fn a_named_user_is_refused_while_the_audit_table_cannot_be_written() {
    let fixture = create_store();
    let header = add_user(&fixture, "kim", "analyst");
    let server = Server::start(&fixture, &["serve", "--token", SHARED_TOKEN]);
    // A file in place of the directory of today's data files.
    let directory = fixture.list_parquet_files("access_audit")[0].parent().unwrap().to_owned();
    std::fs::remove_dir_all(&directory).unwrap();
    std::fs::write(directory, "").unwrap();
    let statuses = [header, format_authorization(SHARED_TOKEN)]
        .map(|header| server.send_request("GET /api/tables/records", &header, b"").0);
    assert_eq!(statuses, [503, 200]);
    assert!(fixture.run_with_status(0, &["query", "SELECT count(*) FROM records"]).contains("cannot audit the query"));
}
