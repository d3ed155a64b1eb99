//! The container runtime, through the CRI.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tonic::transport::{Channel, Endpoint};

use crate::config::{Component, CriSocket};
use crate::error::{Code, Error, Result};
use crate::grpc::{self, messages};
use crate::render::SYSTEM;

const DEADLINE: Duration = Duration::from_secs(15);
const PULL_DEADLINE: Duration = Duration::from_secs(30 * 60);
/// Longer than systemd takes to start a runtime again.
const RESTART_TIME: Duration = Duration::from_secs(8);
const READY: i32 = 0;
const RUNNING: i32 = 1;
const EXITED: i32 = 2;

// The parts of `runtime.v1` that are used.
messages! {
    Empty {}
    Id { 1 [string] id: String, }
    StatusRequest { 1 [bool] verbose: bool, }
    StatusResponse { 1 [message, optional] status: Option<RuntimeStatus>, 2 [map = "string, string"] info: HashMap<String, String>, }
    RuntimeStatus { 1 [message, repeated] conditions: Vec<Condition>, }
    Condition { 1 [string] kind: String, 2 [bool] holds: bool, 4 [string] message: String, }
    ListContainersRequest { 1 [message, optional] filter: Option<ContainerFilter>, }
    ContainerFilter { 4 [map = "string, string"] labels: HashMap<String, String>, }
    ListContainersResponse { 1 [message, repeated] containers: Vec<Container>, }
    Container { 1 [string] id: String, 6 [int32] state: i32, 7 [int64] created_at: i64, 8 [map = "string, string"] labels: HashMap<String, String>, }
    ContainerStatusResponse { 1 [message, optional] status: Option<ContainerStatus>, }
    ContainerStatus {
        1 [string] id: String,
        2 [message, optional] metadata: Option<ContainerMetadata>,
        3 [int32] state: i32,
        4 [int64] created_at: i64,
        6 [int64] finished_at: i64, 7 [int32] exit_code: i32,
        11 [string] message: String,
        15 [string] log_path: String,
    }
    ContainerMetadata { 2 [uint32] attempt: u32, }
    StopContainerRequest { 1 [string] id: String, 2 [int64] grace_seconds: i64, }
    ListPodsResponse { 1 [message, repeated] pods: Vec<PodSandbox>, }
    PodMetadata { 1 [string] name: String, 2 [string] uid: String, 3 [string] namespace: String, }
    PodSandbox { 1 [string] id: String, 2 [message, optional] metadata: Option<PodMetadata>, 3 [int32] state: i32, 4 [int64] created_at: i64, 5 [map = "string, string"] labels: HashMap<String, String>, 6 [map = "string, string"] annotations: HashMap<String, String>, }
    ImageRequest { 1 [message, optional] image: Option<Id>, }
    ImageStatusResponse { 1 [message, optional] image: Option<Id>, }
}

impl ContainerStatus {
    pub fn is_running(&self) -> bool {
        self.state == RUNNING
    }

    pub fn has_exited(&self) -> bool {
        self.state == EXITED
    }
}

impl PodSandbox {
    pub fn is_ready(&self) -> bool {
        self.state == READY
    }

    pub fn is_static(&self) -> bool {
        self.annotations.get("kubernetes.io/config.source").is_some_and(|source| source == "file")
    }
}

pub struct Settings {
    pub sandbox_image: Option<String>,
    pub uses_systemd_cgroups: Option<bool>,
}

pub struct Runtime {
    socket: CriSocket,
    channel: Channel,
    silent_since: Cell<Option<Instant>>,
    crowded_out: RefCell<HashSet<String>>,
}

impl Runtime {
    /// Connects at the first call.
    pub fn new(socket: &CriSocket) -> Self {
        let endpoint = Endpoint::from_shared(socket.to_string()).expect("any unix:// address is an endpoint");
        Self {
            socket: socket.clone(),
            channel: endpoint.connect_lazy(),
            silent_since: Cell::default(),
            crowded_out: RefCell::default(),
        }
    }

    async fn call<Q: prost::Message + 'static, A: prost::Message + Default + 'static>(
        &self,
        method: &str,
        request: Q,
        deadline: Duration,
    ) -> Result<A> {
        grpc::call(&self.channel, format!("/runtime.v1.{method}"), request, deadline).await.map_err(|status| {
            let message = match status.code() {
                tonic::Code::Unimplemented => {
                    "its CRI plugin is turned off (containerd: remove `cri` from `disabled_plugins`)".to_owned()
                }
                _ => grpc::cause(&status),
            };
            Error::new(Code::RuntimeFailed, format!("the container runtime at {}: {message}", self.socket))
        })
    }

    pub async fn check_ready(&self) -> Result<()> {
        let answer: StatusResponse = self.call("RuntimeService/Status", Empty {}, DEADLINE).await?;
        let mut conditions = answer.status.into_iter().flat_map(|status| status.conditions);
        match conditions.find(|condition| condition.kind == "RuntimeReady" && !condition.holds) {
            Some(condition) => Err(Error::new(
                Code::RuntimeFailed,
                format!("the container runtime is not ready: {}", condition.message),
            )),
            None => Ok(()),
        }
    }

    /// Fails once every call of this has found the runtime down for longer than a restart takes.
    pub async fn check_alive(&self) -> Result<()> {
        let outcome = self.check_ready().await;
        self.silent_since.set(outcome.as_ref().err().map(|_| self.silent_since.get().unwrap_or_else(Instant::now)));
        if self.silent_since.get().is_none_or(|since| since.elapsed() < RESTART_TIME) {
            return Ok(());
        }
        outcome.map_err(|error| {
            error.hint("start it, with `systemctl start containerd` for example, and run the same command again")
        })
    }

    /// Such a runtime's driver is the one that the kubelet uses, whatever the kubelet is configured with.
    pub async fn tells_its_cgroup_driver(&self) -> bool {
        self.call::<_, Empty>("RuntimeService/RuntimeConfig", Empty {}, DEADLINE).await.is_ok()
    }

    /// Only containerd shows its configuration in this way.
    pub async fn settings(&self) -> Option<Settings> {
        let answer: StatusResponse =
            self.call("RuntimeService/Status", StatusRequest { verbose: true }, DEADLINE).await.ok()?;
        let config: serde_json::Value = serde_json::from_str(answer.info.get("config")?).ok()?;
        let runtime =
            config["containerd"]["defaultRuntimeName"].as_str().map(|name| &config["containerd"]["runtimes"][name]);
        let runc = runtime.filter(|runtime| runtime["runtimeType"] == "io.containerd.runc.v2");
        Some(Settings {
            sandbox_image: config["sandboxImage"].as_str().map(str::to_owned),
            uses_systemd_cgroups: runc.map(|runc| runc["options"]["SystemdCgroup"] == true),
        })
    }

    fn image(name: &str) -> ImageRequest {
        ImageRequest { image: Some(Id { id: name.to_owned() }) }
    }

    pub async fn has_image(&self, name: &str) -> Result<bool> {
        let answer: ImageStatusResponse = self.call("ImageService/ImageStatus", Self::image(name), DEADLINE).await?;
        Ok(answer.image.is_some())
    }

    pub async fn pull(&self, name: &str) -> Result<()> {
        self.call::<_, Empty>("ImageService/PullImage", Self::image(name), PULL_DEADLINE).await.map(drop)
    }

    /// The newest container of a component's static pod.
    pub async fn latest(&self, component: Component) -> Result<Option<ContainerStatus>> {
        self.latest_named(component.word()).await
    }

    /// The containers of the system pods that are named after them.
    async fn containers(&self, name: &str) -> Result<Vec<Container>> {
        let labels = [("io.kubernetes.container.name", name), ("io.kubernetes.pod.namespace", SYSTEM)];
        let filter =
            Some(ContainerFilter { labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into() });
        let mut answer: ListContainersResponse =
            self.call("RuntimeService/ListContainers", ListContainersRequest { filter }, DEADLINE).await?;
        answer.containers.retain(|container| {
            container.labels.get("io.kubernetes.pod.name").is_some_and(|pod| pod.starts_with(name))
        });
        Ok(answer.containers)
    }

    pub async fn latest_named(&self, name: &str) -> Result<Option<ContainerStatus>> {
        let Some(newest) = self.containers(name).await?.into_iter().max_by_key(|container| container.created_at) else {
            return Ok(None);
        };
        Ok(self.status(&newest.id).await)
    }

    /// Whether any container of a component runs. A kubelet that has just started may make a new pod beside an old
    /// one that it does not know, as it does for every static pod after its own upgrade.
    pub async fn runs_any(&self, component: Component) -> bool {
        self.containers(component.word()).await.is_ok_and(|all| all.iter().any(|container| container.state == RUNNING))
    }

    /// Whether a container that has exited was seen beside an older one, which had its ports.
    pub async fn was_crowded_out(&self, component: Component, container: &ContainerStatus) -> bool {
        if self.runs_any(component).await {
            self.crowded_out.borrow_mut().insert(container.id.clone());
        }
        self.crowded_out.borrow().contains(&container.id)
    }

    /// Nothing if the container has been collected.
    pub async fn status(&self, id: &str) -> Option<ContainerStatus> {
        self.call::<_, ContainerStatusResponse>("RuntimeService/ContainerStatus", Id { id: id.to_owned() }, DEADLINE)
            .await
            .ok()?
            .status
    }

    /// The newest of a component's static pods.
    pub async fn latest_pod(&self, component: Component) -> Result<Option<PodSandbox>> {
        let is_named =
            |metadata: &PodMetadata| metadata.namespace == SYSTEM && metadata.name.starts_with(component.word());
        let is_it = |pod: &PodSandbox| {
            pod.is_static()
                && pod.metadata.as_ref().is_some_and(is_named)
                && pod.labels.get("component").is_none_or(|label| label == component.word())
        };
        Ok(self.pods().await?.into_iter().filter(is_it).max_by_key(|pod| pod.created_at))
    }

    pub async fn pods(&self) -> Result<Vec<PodSandbox>> {
        self.call::<_, ListPodsResponse>("RuntimeService/ListPodSandbox", Empty {}, DEADLINE)
            .await
            .map(|answer| answer.pods)
    }

    /// Kills a pod's containers and removes it.
    pub async fn remove_pod(&self, pod: &PodSandbox) -> Result<()> {
        for method in ["RuntimeService/StopPodSandbox", "RuntimeService/RemovePodSandbox"] {
            self.call::<_, Empty>(method, Id { id: pod.id.clone() }, 4 * DEADLINE).await?;
        }
        Ok(())
    }

    /// Stops and removes a component's container. A kubelet that finds none makes a new one at once, whereas it
    /// takes one that has exited for a crash, and backs off.
    pub async fn discard(&self, component: Component, grace: Duration) -> Result<()> {
        let Some(container) = self.latest(component).await? else { return Ok(()) };
        self.stop_container(&container.id, grace).await?;
        // The kubelet may have been quicker.
        let _ = self.call::<_, Empty>("RuntimeService/RemoveContainer", Id { id: container.id }, DEADLINE).await;
        Ok(())
    }

    pub async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let request = StopContainerRequest { id: id.to_owned(), grace_seconds: grace.as_secs().cast_signed() };
        self.call::<_, Empty>("RuntimeService/StopContainer", request, DEADLINE + grace).await.map(drop)
    }
}
