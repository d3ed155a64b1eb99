use std::time::Duration;

use super::*;
use crate::cluster::Route;
use crate::cluster::fake::{FakeServer, Reply};

const AS_ADMIN: &str = "admin POST clusterrolebindings";
const AS_SUPER: &str = "super-admin POST clusterrolebindings";
const READ_AS_SUPER: &str = "super-admin GET clusterrolebindings";
const REVIEW: &str = "admin POST selfsubjectaccessreviews";
const BINDING: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubeadm:cluster-admins";
const ALWAYS: usize = usize::MAX;
const FORBIDDEN: Reply = Reply::Status(403, "Forbidden", 0);
const UNAVAILABLE: Reply = Reply::Status(503, "ServiceUnavailable", 0);

struct Case {
    server: FakeServer,
    timeout: u64,
    dry_run: bool,
    /// The content of the kubeconfigs that are not usable: nothing for a missing one.
    files: Vec<(&'static str, Option<&'static str>)>,
}

impl Case {
    fn new() -> Self {
        Self { server: FakeServer::default(), timeout: 3, dry_run: false, files: Vec::new() }
    }

    fn with_admin_forbidden() -> Self {
        let case = Self::new();
        case.server.react(AS_ADMIN, ALWAYS, FORBIDDEN);
        case
    }

    async fn run(&self) -> Result<Outcome> {
        let open = |path: &Path| {
            let user = path.file_stem().unwrap().to_str().unwrap();
            match self.files.iter().find(|(name, _)| *name == user) {
                Some((_, content)) => Api::from_file(path, Route::AsWritten, |_| Ok(content.map(Into::into))),
                None => Ok(Some(self.server.client(user))),
            }
        };
        let patience = Patience { interval: Duration::from_secs(1), timeout: Duration::from_secs(self.timeout) };
        let (admin, super_admin) = ("/k/admin.conf".as_ref(), "/k/super-admin.conf".as_ref());
        Request { admin, super_admin, open: &open, patience, dry_run: self.dry_run }.ensure().await
    }

    fn assert_calls(&self, expected: &[(&str, u64)]) {
        assert_eq!(
            self.server.calls(),
            expected.iter().map(|(call, second)| format!("{call} @{second}")).collect::<Vec<_>>()
        );
    }

    /// Asserts the calls, and that the client that comes back is `user`'s. Returns whether it was created.
    async fn succeeds(&self, user: &str, calls: &[(&str, u64)]) -> bool {
        let outcome = self.run().await.unwrap();
        self.assert_calls(calls);
        outcome.client.try_get(&ObjectRef::of(&admin_binding())).await.unwrap();
        assert!(self.server.calls().last().unwrap().starts_with(&format!("{user} GET")));
        outcome.created
    }

    async fn fails(&self, code: Code, calls: &[(&str, u64)]) -> (String, String) {
        let error = self.run().await.err().unwrap();
        self.assert_calls(calls);
        assert_eq!(error.code, code);
        (error.message, error.hint.unwrap_or_default())
    }
}

#[tokio::test(start_paused = true)]
async fn an_admin_who_may_create_it_needs_no_super_admin() {
    let case = Case { files: vec![("super-admin", None)], ..Case::new() };
    assert!(case.succeeds("admin", &[(AS_ADMIN, 0)]).await);
    let [binding] = &case.server.objects()[..] else { panic!("one object is created") };
    assert_eq!(binding["metadata"]["name"], "kubeadm:cluster-admins");
    assert_eq!(holds(binding), "Group kubeadm:cluster-admins to ClusterRole cluster-admin");
}

#[tokio::test(start_paused = true)]
async fn already_exists_as_admin_is_success() {
    let case = Case { files: vec![("super-admin", Some("broken"))], ..Case::new() };
    case.server.add(BINDING, admin_binding());
    assert!(!case.succeeds("admin", &[(AS_ADMIN, 0)]).await);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_admin_goes_to_super_admin_at_once_and_gets_its_own_client_back() {
    let case = Case::with_admin_forbidden();
    assert!(case.succeeds("admin", &[(AS_ADMIN, 0), (AS_SUPER, 0), (REVIEW, 0)]).await);
    assert_eq!(case.server.objects(), [admin_binding()]);
}

#[tokio::test(start_paused = true)]
async fn it_returns_only_once_the_admins_rights_work() {
    let case = Case::with_admin_forbidden();
    case.server.react(REVIEW, 2, Reply::Object(json!({"status": {"allowed": false}})));
    case.succeeds("admin", &[(AS_ADMIN, 0), (AS_SUPER, 0), (REVIEW, 0), (REVIEW, 1), (REVIEW, 2)]).await;
}

#[tokio::test(start_paused = true)]
async fn rights_that_never_come_are_an_error() {
    let case = Case { timeout: 1, ..Case::with_admin_forbidden() };
    case.server.react(REVIEW, ALWAYS, Reply::Object(json!({"status": {"allowed": false}})));
    let (message, _) = case.fails(Code::Timeout, &[(AS_ADMIN, 0), (AS_SUPER, 0), (REVIEW, 0), (REVIEW, 1)]).await;
    assert!(message.starts_with("/k/admin.conf has no rights although"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn without_super_admin_conf_the_error_gives_the_command_that_makes_it() {
    let case = Case { files: vec![("super-admin", None)], ..Case::with_admin_forbidden() };
    let (message, hint) = case.fails(Code::BadKubeconfig, &[(AS_ADMIN, 0)]).await;
    assert_eq!(
        message,
        "/k/admin.conf may not create the ClusterRoleBinding kubeadm:cluster-admins: /k/super-admin.conf is missing"
    );
    assert_eq!(hint, "make it with `bootstrap init phase kubeconfig super-admin`");
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_broken_admin_conf_is_named_and_nothing_is_called() {
    let bad_ca = "clusters: [{cluster: {server: 'https://127.0.0.1:1', certificate-authority-data: eA==}}]";
    for (content, why) in [
        (None, "is missing"),
        (Some(""), "no current cluster"),
        (Some("a: ["), "not valid YAML"),
        (Some(bad_ca), "its CA"),
    ] {
        let (message, hint) =
            Case { files: vec![("admin", content)], ..Case::new() }.fails(Code::BadKubeconfig, &[]).await;
        assert!(message.starts_with("/k/admin.conf is ") && message.contains(why), "{message}");
        assert_eq!(hint, "make it with `bootstrap init phase kubeconfig admin`");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_super_admin_conf_is_named() {
    let case = Case { files: vec![("super-admin", Some("{}"))], ..Case::with_admin_forbidden() };
    let (message, _) = case.fails(Code::BadKubeconfig, &[(AS_ADMIN, 0)]).await;
    assert!(message.ends_with("/k/super-admin.conf is unusable: it names no current cluster"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn any_other_answer_to_admin_is_polled_and_the_last_one_reported() {
    let case = Case::new();
    case.server.react(AS_ADMIN, 1, Reply::Reset).react(AS_ADMIN, 1, UNAVAILABLE).react(
        AS_ADMIN,
        1,
        Reply::Status(409, "Conflict", 0),
    );
    case.server.react(AS_ADMIN, ALWAYS, Reply::Status(401, "Unauthorized", 0));
    let (message, _) = case.fails(Code::ApiFailed, &[(AS_ADMIN, 0), (AS_ADMIN, 1), (AS_ADMIN, 2), (AS_ADMIN, 3)]).await;
    assert_eq!(
        message,
        "cannot create the ClusterRoleBinding kubeadm:cluster-admins with /k/admin.conf: Unauthorized (HTTP 401)"
    );
}

#[tokio::test(start_paused = true)]
async fn any_other_answer_to_super_admin_is_polled_and_the_last_one_reported() {
    let case = Case { timeout: 2, ..Case::with_admin_forbidden() };
    case.server.react(AS_SUPER, 2, FORBIDDEN).react(AS_SUPER, ALWAYS, Reply::Reset);
    let (message, _) = case.fails(Code::ApiFailed, &[(AS_ADMIN, 0), (AS_SUPER, 0), (AS_SUPER, 1), (AS_SUPER, 2)]).await;
    assert_eq!(
        message,
        "cannot create the ClusterRoleBinding kubeadm:cluster-admins with /k/super-admin.conf: connection reset"
    );
}

#[tokio::test(start_paused = true)]
async fn both_users_succeed_after_transient_errors() {
    let case = Case::new();
    case.server.react(AS_ADMIN, 1, Reply::Reset).react(AS_ADMIN, 1, FORBIDDEN).react(AS_SUPER, 2, UNAVAILABLE);
    case.succeeds("admin", &[(AS_ADMIN, 0), (AS_ADMIN, 1), (AS_SUPER, 1), (AS_SUPER, 2), (AS_SUPER, 3), (REVIEW, 3)])
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_with_retry_after_is_waited_out_as_the_same_user() {
    let case = Case::new();
    case.server.react(AS_ADMIN, 1, Reply::Status(403, "Forbidden", 2));
    case.succeeds("admin", &[(AS_ADMIN, 0), (AS_ADMIN, 2)]).await;

    let case = Case::with_admin_forbidden();
    case.server.react(AS_SUPER, 1, Reply::Status(403, "Forbidden", 2));
    case.succeeds("admin", &[(AS_ADMIN, 0), (AS_SUPER, 0), (AS_SUPER, 2), (REVIEW, 2)]).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_time_each_user_still_gets_one_attempt() {
    let case = Case { timeout: 0, ..Case::with_admin_forbidden() };
    case.succeeds("admin", &[(AS_ADMIN, 0), (AS_SUPER, 0), (REVIEW, 0)]).await;

    let case = Case { timeout: 0, ..Case::new() };
    case.server.react(AS_ADMIN, 1, UNAVAILABLE);
    assert!(case.fails(Code::ApiFailed, &[(AS_ADMIN, 0)]).await.0.ends_with("(HTTP 503)"));
}

#[tokio::test(start_paused = true)]
async fn already_exists_as_super_admin_fails_fast_and_says_what_the_binding_holds() {
    let (case, mut revoked) = (Case::with_admin_forbidden(), admin_binding());
    revoked["subjects"][0]["name"] = "others".into();
    case.server.add(BINDING, revoked.clone());
    let (message, hint) =
        case.fails(Code::AdminBindingRevoked, &[(AS_ADMIN, 0), (AS_SUPER, 0), (READ_AS_SUPER, 0)]).await;
    assert!(
        message.ends_with("gives /k/admin.conf no rights: it binds Group others to ClusterRole cluster-admin"),
        "{message}"
    );
    assert!(
        hint.contains("kubectl --kubeconfig /k/super-admin.conf delete clusterrolebinding kubeadm:cluster-admins"),
        "{hint}"
    );
    assert_eq!(case.server.objects(), [revoked]);
}

#[tokio::test(start_paused = true)]
async fn a_right_binding_that_does_not_serve_admin_conf_points_to_that_file() {
    let case = Case::with_admin_forbidden();
    case.server.add(BINDING, admin_binding());
    let (_, hint) = case.fails(Code::AdminBindingRevoked, &[(AS_ADMIN, 0), (AS_SUPER, 0), (READ_AS_SUPER, 0)]).await;
    assert!(hint.ends_with("`bootstrap init phase kubeconfig admin`"), "{hint}");
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_reply_was_lost_is_not_taken_for_a_revocation() {
    let case = Case::with_admin_forbidden();
    case.server.react(AS_SUPER, 1, Reply::Lost);
    case.succeeds("admin", &[(AS_ADMIN, 0), (AS_SUPER, 0), (AS_SUPER, 1), (READ_AS_SUPER, 1), (REVIEW, 1)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_creates_nothing_and_plans_the_rest_as_super_admin() {
    let case = Case { dry_run: true, ..Case::with_admin_forbidden() };
    assert!(case.succeeds("super-admin", &[(AS_ADMIN, 0), (AS_SUPER, 0)]).await);
    assert_eq!(case.server.objects(), [] as [Value; 0]);
}
