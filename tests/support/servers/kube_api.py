"""A real Kubernetes API server on loopback, with RBAC on and the shipped manifests applied."""

import contextlib
import os
import platform
import secrets
import ssl
from pathlib import Path

import httpx
import trustme
import yaml

from support.servers import Server, give_up, program
from support.workspace import free_port, wait_until

DEPLOY = Path(__file__).parents[3] / "deploy"

_PREFIX = Path(
    os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailrace-tests/kubernetes"
)
_INSTALL = (
    f"micromamba create --prefix {_PREFIX} --channel conda-forge --platform linux-64 --no-deps "
    "kubernetes-server=1.34"
)


def kube_command(name):
    path = _PREFIX / "bin" / name
    if not path.exists():
        give_up(f"{name} is missing: {_INSTALL}")
    if platform.machine() == "x86_64":
        return [path]
    emulator = program("qemu-x86_64", "qemu-user libc6-amd64-cross")
    return [emulator, "-L", "/usr/x86_64-linux-gnu", path]


def manifests(namespace="tailrace"):
    """Everything under deploy/, in the order of `kubectl apply -f`."""
    texts = (file.read_text() for file in sorted(DEPLOY.glob("*.yaml")))
    moved = (text.replace("namespace: tailrace", f"namespace: {namespace}") for text in texts)
    documents = [document for text in moved for document in yaml.safe_load_all(text)]
    documents[0]["metadata"]["name"] = namespace
    return documents


class KubeApi(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.admin_token = folder, secrets.token_hex(16)
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.crt")
        issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        issued.private_key_pem.write_to_path(folder / "tls.key")
        (folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        port, etcd_port = free_port(), free_port()
        self.url, etcd_url = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{etcd_port}"
        peer_url = f"http://127.0.0.1:{free_port()}"
        etcd = [
            *("env", "ETCD_UNSUPPORTED_ARCH=arm64", program("etcd", "etcd-server")),
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        ]
        api = [
            *kube_command("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={folder / 'tls.crt'}",
            f"--tls-private-key-file={folder / 'tls.key'}",
            "--authorization-mode=RBAC",
            f"--token-auth-file={folder / 'tokens.csv'}",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={folder / 'tls.key'}",
            f"--service-account-signing-key-file={folder / 'tls.key'}",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]
        self._etcd = Server(etcd, etcd_port, folder / "etcd.log")
        self.server = Server(api, port, folder / "api.log")
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.admin_token}"},
            verify=ssl.create_default_context(cafile=folder / "ca.crt"),
            timeout=60,
            trust_env=False,
        )

    def start(self):
        self.enter_context(self.http)
        self.enter_context(self._etcd)
        self.enter_context(self.server)
        self.await_ready()

    def await_ready(self):
        wait_until(lambda: self.http.get("/readyz").is_success, "the API", timeout=120, pause=0.1)

    def call(self, method, path, body=None, **query):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, path, json=body, params=query, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def apply(self, document, **query):
        version, namespace = document["apiVersion"], document["metadata"].get("namespace")
        group = "/api/v1" if version == "v1" else f"/apis/{version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        path = f"{group}{scope}/{document['kind'].lower()}s"
        return self.call("POST", path, document, fieldValidation="Strict", **query)

    def write_config(self, path, token):
        cluster = {"server": self.url, "certificate-authority": str(self.folder / "ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(yaml.safe_dump(config))
        return str(path)
