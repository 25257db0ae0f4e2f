//! `tapline aaa` behind a real FreeRADIUS proxy.

use std::fs;
use std::process::Command;

use tapline_bench::message::radius::SECRET;

use crate::subscribers_redis::{Redis, run_radclient};
use crate::support::netns::run_in_namespace;
use crate::support::{ChildProcess, run_command, wait_until};

/// The home server has the stock settings, with the shortest periods that FreeRADIUS accepts.
const PROXY_CONFIG: &str = r#"
run_dir = "${confdir}"
logdir = "${confdir}"
libdir = /usr/lib/freeradius
proxy_requests = yes
security {
}
modules {
}
client local {
    ipaddr = 127.0.0.0/8
    secret = SECRET
}
home_server tapline {
    type = acct
    ipaddr = 127.0.0.1
    port = 1813
    secret = SECRET
    response_window = 1
    zombie_period = 1
    status_check = status-server
    check_interval = 6
    num_answers_to_alive = 3
}
home_server_pool accounting {
    type = fail-over
    home_server = tapline
}
realm tapline {
    acct_pool = accounting
}
server default {
    listen {
        type = acct
        ipaddr = 127.0.0.1
        port = 11813
    }
    preacct {
        update control {
            &Proxy-To-Realm := "tapline"
        }
    }
}
"#;

#[test]
#[ignore = "system tier: needs root, redis-server and freeradius"]
fn freeradius_proxy_resumes_after_an_outage_of_the_store() {
    run_in_namespace(|| {
        let (mut redis, directory) = (Redis::start("yes"), tempfile::tempdir().unwrap());
        let (mut aaa, _) = redis.start_aaa("127.0.0.1:1813");
        fs::write(directory.path().join("radiusd.conf"), PROXY_CONFIG.replace("SECRET", SECRET)).unwrap();
        let proxy = ChildProcess::start(Command::new("freeradius").args(["-X", "-d"]).arg(directory.path()));
        wait_until("the proxy", || proxy.stdout().contains("Ready to process requests"));
        run_radclient("127.0.0.1:11813", &["Start ann 10.0.0.1"]);

        redis.crash();
        aaa.wait_for_stderr("not acknowledged");
        let request = "Acct-Status-Type=Start, Acct-Session-Id=bob, User-Name=bob, Framed-IP-Address=10.0.0.2";
        let send_once = format!("echo '{request}' | radclient -r 1 -t 1 127.0.0.1:11813 acct {SECRET}");
        wait_until("the proxy to mark the server as dead", || {
            run_command(Command::new("sh").args(["-c", &send_once])).assert_exit_code(1);
            proxy.stdout().contains("as dead")
        });
        assert!(!proxy.stdout().contains("Received response to status check"), "{}", proxy.stdout());

        redis.launch();
        wait_until("the proxy to mark the server as alive", || proxy.stdout().contains("port 1813 alive"));
        run_radclient("127.0.0.1:11813", &["Start cat 10.0.0.3"]);
        aaa.interrupt().assert_exit_code(0).assert_stderr_contains("3 sessions open");
    });
}
