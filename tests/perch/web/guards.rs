//! Names, tokens and headers.

use super::*;
use std::os::unix::fs::PermissionsExt;

const TOKEN: &str = "p@ss:/#?%41+&=;\"hunter2";
const ESCAPED: &str = "p%40ss%3A%2F%23%3F%2541%2B%26%3D%3B%22hunter2";

#[test]
fn only_this_machines_names_and_pages_are_served() {
    let workdir = workdir_with(&[RED]);
    let server = serve(&workdir, "hosts = ['Gate.Example.com']");
    let own = rustix::system::uname().nodename().to_string_lossy().to_uppercase();
    let local = format!("{}.local:80", own.split('.').next().unwrap());
    for host in ["127.0.0.1:1", "192.168.1.9", "[::1]:8080", "LOCALHOST.", &own, &local, "gate.example.com:443"] {
        server.get("/v2", &[&format!("Host: {host}")]).ok();
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "other.example@localhost", ""] {
        for path in ["/v2", "/", "/absent"] {
            server.get(path, &[&format!("Host: {host}")]).refused(403, "[web] hosts");
        }
    }

    let pause = |origin| {
        let headers = ["Host: 127.0.0.1:8080", &format!("Origin: {origin}")];
        server.client().request("POST /api/command", &headers, r#"{"command": "pause"}"#)
    };
    for origin in ["http://other.example", "null", "http://127.0.0.1:8081", "http://192.168.1.9:8080", "127.0.0.1:8080"]
    {
        pause(origin).refused(403, "the Origin");
    }
    assert_eq!(server.get("/healthz", &[]).json()["cameras"]["c"]["state"], "running");
    pause("http://127.0.0.1:8080").ok();
    pause("https://gate.example.com").ok();

    for response in [server.get("/v2", &[]), server.get("/absent", &[]), server.get("/v2", &["Host: other.example"])] {
        let policy = &response.headers["content-security-policy"];
        assert!(policy.starts_with("default-src 'self';") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!policy.contains("unsafe") && response.headers["x-content-type-options"] == "nosniff");
    }
}

#[test]
fn a_token_works_as_a_header_an_address_or_a_cookie_and_is_never_logged() {
    let workdir = workdir_with(&[RED]);
    let port = free_port();
    configure(
        &workdir,
        &format!("listen = '127.0.0.1:{port}'\nsocket = 's'\ntoken = '{TOKEN}'"),
        &format!("{TINY}{LIVE}"),
    );
    let mut command = workdir.command(&["run", "perch.toml"]);
    command.env("PERCH_LOG", "trace");
    let server = Server { perch: Running::spawn(command), port };
    wait_until_ready(&workdir, WAIT_TIMEOUT);

    let paths = server.get("/openapi.json", &[&format!("Authorization: bearer {TOKEN}")]).ok().json()["paths"].take();
    for path in paths.as_object().unwrap().keys().map(|path| path.replace(['{', '}'], "")).chain(["/absent".into()]) {
        assert_eq!(server.get(&path, &[]).refused(401, "perch address").headers["www-authenticate"], "Bearer");
    }
    for wrong in ["", &TOKEN[1..], &TOKEN[..16], &format!("{TOKEN}x"), &TOKEN.to_uppercase()] {
        server.get("/v2", &[&format!("Authorization: Bearer {wrong}")]).refused(401, "token");
    }
    assert!(!server.get("/v2?token=wrong", &[]).refused(401, "token").headers.contains_key("set-cookie"));
    Client::to_socket(&workdir.path("s")).request("GET /v2", &[], "").refused(401, "token");

    let stale = format!("Cookie: perch_{port}=stale");
    let visit = server.get(&format!("/?a=1&token={ESCAPED}"), &["Accept: text/html,*/*", &stale]);
    assert_eq!((visit.status, &*visit.headers["location"]), (303, "/?a=1"));
    let typed = server.get(&format!("/?token={ESCAPED}&a=é%20"), &["Accept: text/html"]);
    assert_eq!((typed.status, &*typed.headers["location"]), (303, "/?a=%C3%A9%20"));
    let (cookie, rules) = visit.headers["set-cookie"].split_once("; ").unwrap();
    assert!(["HttpOnly", "SameSite=Lax", "Max-Age="].iter().all(|rule| rules.contains(rule)), "{rules}");
    server.get("/v2", &[&format!("Cookie: theme=dunkelgrün; {cookie}")]).ok();
    server.get("/v2", &[&stale]).refused(401, "token");
    server.get(&format!("/v2?token={ESCAPED}"), &[]).ok();
    server.get(&format!("/v2?token=+{ESCAPED}+"), &[]).ok();
    server.post(&format!("/api/infer?token={ESCAPED}"), fs::read(workdir.path("frames/0.png")).unwrap()).ok();

    assert!(!server.perch.log().contains("hunter2"), "{}", server.perch.log());
    let printed = workdir.run(&["address", "perch.toml"]);
    assert_eq!(printed.expect(0, &["Only this machine"]).stdout, format!("http://127.0.0.1:{port}/?token={ESCAPED}\n"));
}

#[test]
fn the_network_needs_a_token_that_is_made_once_and_kept_private() {
    let workdir = workdir_with(&[RED]);
    let port = free_port();
    configure(&workdir, &format!("listen = '0.0.0.0:{port}'\nsocket = 's'"), &format!("{TINY}{LIVE}"));
    let print_token = || workdir.run(&["address", "perch.toml", "--token"]);
    print_token().expect(1, &["makes when it starts"]);
    drop(start(&workdir));
    let token = print_token().expect(0, &[]).stdout.trim().to_owned();
    assert_eq!(
        (token.len(), workdir.path("state/web-token").metadata().unwrap().permissions().mode() & 0o777),
        (32, 0o600)
    );

    let mut server = Server { perch: start(&workdir), port };
    server.get("/v2", &[]).refused(401, "token");
    server.get("/v2", &[&format!("Authorization: Bearer {token}")]).ok();
    Client::to_socket(&workdir.path("s")).request("GET /v2", &["Host: any.name"], "").ok();
    server.perch.wait_for_log("The live page is at http://");
    assert!(!server.perch.log().contains(&token));
    let printed = workdir.run(&["address", "perch.toml", "--host", "gate.local"]).stdout;
    assert!(printed.contains('█') && printed.ends_with(&format!("\nhttp://gate.local:{port}/?token={token}\n")));

    server.perch.stop();
    workdir.write("state/web-token", "");
    workdir.run(&["run", "perch.toml"]).expect(1, &["web-token", "remove its file"]);
    fs::remove_file(workdir.path("state/web-token")).unwrap();
    server.perch = start(&workdir);
    server.get("/v2", &[&format!("Authorization: Bearer {token}")]).refused(401, "token");
}

#[test]
fn the_view_only_token_reads_everything_and_changes_nothing() {
    let workdir = workdir_with(&[RED]);
    let server = serve(&workdir, &format!("socket = 's'\ntoken = '{TOKEN}'"));
    let token =
        workdir.run(&["address", "perch.toml", "--view-only", "--token"]).expect(0, &[]).stdout.trim().to_owned();
    let bearer = format!("Authorization: Bearer {token}");
    let paths = server.get("/openapi.json", &[&bearer]).ok().json()["paths"].take();
    let mut refused = 0;
    for (path, item) in paths.as_object().unwrap() {
        for method in ["post", "put", "delete"].into_iter().filter(|method| item.get(method).is_some()) {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            server.client().request(&line, &[&bearer], "").refused(403, "view-only");
            Client::to_socket(&workdir.path("s")).request(&line, &[&bearer], "").refused(403, "view-only");
            refused += 1;
        }
    }
    assert!(refused >= 5);
    // A spreadsheet that imports a link can send no header.
    for path in ["/api/events?limit=1", "/api/report?csv=true"] {
        server.get(&format!("{path}&token={token}"), &[]).ok();
    }

    // A link for the audience takes full access away from the browser that opens it.
    let full_cookie = format!("Cookie: perch_{}={ESCAPED}", server.port);
    let may_change =
        |query: &str| server.get(&format!("/api/live?watch={query}"), &[&full_cookie]).ok().json()["may_change"].take();
    assert_eq!([may_change(""), may_change(&format!("&token={token}"))], [true, false]);
    let page = server.get("/?token=wrong", &["Accept: text/html"]);
    assert!(page.status == 401 && page.text().contains("<h1>This page needs") && !page.text().contains("wrong"));
}
