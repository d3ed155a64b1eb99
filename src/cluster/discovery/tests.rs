use k8s_openapi::jiff::Timestamp;

use super::*;
use crate::cluster::fake::{FakeServer, Reply};
use crate::config::KeyAlgorithm;
use crate::pki::{Authority, Key, Profile, self_sign};

const STRANGER: &str = "unverified GET namespaces";
const VERIFIED: &str = "verified GET namespaces";
const WITH_TOKEN: &str = "token GET ";
const INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

fn new_ca() -> String {
    self_sign("ca", &Key::generate(KeyAlgorithm::EcdsaP256), Duration::from_secs(60), Timestamp::now()).unwrap()
}

fn pin_of(ca: &str) -> CaPin {
    Certificate::from_pem(ca.as_bytes()).unwrap().pin().parse().unwrap()
}

fn info(ca: &str, signer: Option<&Token>) -> Value {
    let content = Kubeconfig::public("https://published:1".into(), ca.as_bytes()).to_yaml();
    let mut info = json!({"data": {"kubeconfig": content}});
    signer.inspect(|token| info["data"][jws::entry_name(token)] = jws::sign(&content, token).into());
    info
}

struct Case {
    server: FakeServer,
    ca: String,
    token: Token,
    pins: Vec<CaPin>,
    waits_for_route: bool,
    said: RefCell<Vec<String>>,
    /// The CAs that each verifying client trusted.
    trusted: RefCell<Vec<Vec<u8>>>,
}

impl Case {
    fn new() -> Self {
        let (server, ca, token) = (FakeServer::default(), new_ca(), Token::generate());
        server.add(INFO, info(&ca, Some(&token)));
        Self {
            server,
            pins: vec![pin_of(&ca)],
            ca,
            token,
            waits_for_route: false,
            said: RefCell::default(),
            trusted: RefCell::default(),
        }
    }

    /// The outcome, and the seconds that it took.
    async fn run(&self) -> (Result<Kubeconfig>, u64) {
        let connect = |kubeconfig: &Kubeconfig| {
            assert!(
                kubeconfig.ca.is_some() || !kubeconfig.has_credential(),
                "a credential goes to an unverified server"
            );
            self.trusted.borrow_mut().extend(kubeconfig.ca.is_some().then(|| embedded(&kubeconfig.ca).to_vec()));
            Ok(self.server.client(if kubeconfig.has_credential() {
                "token"
            } else if kubeconfig.ca.is_some() {
                "verified"
            } else {
                "unverified"
            }))
        };
        let (began, say) = (Instant::now(), |text| self.said.borrow_mut().push(text));
        let discoverer = Discoverer {
            timeout: GoDuration::minutes(5),
            waits_for_route: self.waits_for_route,
            say: &say,
            connect: &connect,
        };
        (discoverer.by_token("https://given:1", &self.token, &self.pins).await, began.elapsed().as_secs())
    }

    async fn fails(&self) -> (Code, u64) {
        let (result, seconds) = self.run().await;
        let error = result.unwrap_err();
        assert!(!format!("{error:?}{:?}", self.said).contains(self.token.secret()));
        (error.code, seconds)
    }
}

#[tokio::test(start_paused = true)]
async fn a_signed_and_pinned_cluster_is_fetched_again_over_verified_tls() {
    let case = Case::new();
    assert_eq!(case.run().await.0.unwrap(), Kubeconfig::public("https://published:1".into(), case.ca.as_bytes()));
    assert_eq!(case.server.calls(), [format!("{STRANGER} @0"), format!("{VERIFIED} @0")]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_pin_or_secret_fails_at_once() {
    assert_eq!(Case { pins: vec![pin_of(&new_ca())], ..Case::new() }.fails().await, (Code::PinMismatch, 0));
    let mut case = Case::new();
    case.token = format!("{}.0000000000000000", case.token.id()).parse().unwrap();
    assert_eq!(case.fails().await, (Code::TokenRefused, 0));
}

#[tokio::test(start_paused = true)]
async fn a_ca_that_is_bundled_beside_the_pinned_one_is_not_trusted_to_vouch_for_the_server() {
    let case = Case::new();
    case.server.react(STRANGER, 1, Reply::Object(info(&(new_ca() + &case.ca), Some(&case.token))));
    assert_eq!(case.fails().await, (Code::DiscoveryFailed, 0));
    assert_eq!(case.trusted.take(), [case.ca.as_bytes()]);
}

#[test]
fn a_leaf_of_the_pinned_ca_is_not_trusted_as_an_authority() {
    let key = Key::generate(KeyAlgorithm::EcdsaP256);
    let ca = self_sign("ca", &key, Duration::from_secs(60), Timestamp::now()).unwrap();
    let (leaf, _) =
        Authority::new(ca.clone().into(), Some(key)).unwrap().issue_briefly(&Profile::client("node", &[])).unwrap();
    let bundle = Certificate::all_from_pem(&[ca.as_bytes(), &leaf].concat()).unwrap();
    assert_eq!(pinned(&bundle, &[pin_of(&ca)]), Some(ca));
}

#[tokio::test(start_paused = true)]
async fn a_token_that_the_verified_server_refuses_fails_within_seconds() {
    let case = Case { token: Token::generate(), ..Case::new() };
    case.server.react(WITH_TOKEN, usize::MAX, Reply::Status(401, "Unauthorized", 0));
    assert_eq!(case.fails().await, (Code::TokenRefused, 2));
    assert_eq!(Case { token: Token::generate(), pins: vec![], ..Case::new() }.fails().await, (Code::TokenRefused, 8));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_is_starting_is_waited_for_with_each_reason_said_once() {
    let case = Case::new();
    case.server.react(STRANGER, 100, Reply::Reset).react(STRANGER, 100, Reply::Status(403, "Forbidden", 0));
    case.server.react(STRANGER, 100, Reply::Object(info(&case.ca, None))).react(
        WITH_TOKEN,
        usize::MAX,
        Reply::Object(json!({})),
    );
    let (result, seconds) = case.run().await;
    assert_eq!((result.is_ok(), seconds), (true, 60));
    let said = case.said.take();
    assert_eq!(said.len(), 3, "{said:?}");
    assert!(
        said[0].contains("may be starting") && said[1].contains("does not show") && said[2].contains("has not signed"),
        "{said:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_address_fails_within_seconds_unless_the_user_chose_to_wait() {
    for (waits_for_route, seconds) in [(false, 8), (true, 300)] {
        let case = Case { waits_for_route, ..Case::new() };
        case.server.react(STRANGER, usize::MAX, Reply::NoRoute);
        assert_eq!(case.fails().await, (Code::EndpointUnreachable, seconds));
    }
}
