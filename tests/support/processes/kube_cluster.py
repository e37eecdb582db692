"""A server that runs as the shipped ServiceAccount, in a namespace of its own with one node."""

import secrets

import trustme
import yaml

from support.processes.cluster import TOKEN
from support.servers.kube_api import manifests
from support.servers.kubelet import Kubelet
from tailrace import Client


class Kubernetes:
    def __init__(self, api, cluster, node_workspace):
        self.api, self.cluster, self.workspace = api, cluster, cluster.workspace
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.namespace}"
        self.shipped = {each["kind"]: api.apply(each) for each in manifests(self.namespace)}
        self.template = yaml.safe_load(self.shipped["ConfigMap"]["data"]["pod.yaml"])
        self.container = self.template["spec"]["containers"][0]
        self.subdomain = self.template["spec"].pop("subdomain")  # There is no cluster DNS here.
        self.template["spec"]["volumes"].append(
            {"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}
        )
        mount = {"name": "shared", "mountPath": str(self.workspace.folder)}
        self.container["volumeMounts"].append(mount)
        self.put_secret("tailrace-token", {"token": f"{TOKEN}\n"})
        self.put_secret("tailrace-tls", self._issue_certificate())
        self.act_as("tailrace-server")
        cluster.environment |= {
            "TAILRACE_SCHEDULER": "kubernetes",
            "TAILRACE_NAMESPACE": self.namespace,
            "TAILRACE_IMAGE": "tailrace",
            "TAILRACE_POD_TEMPLATE": "pod.yaml",
            "TAILRACE_CHECKPOINT_URL": "checkpoints",
            "TAILRACE_ADVERTISE": "127.0.0.1",
        }
        self.node = Kubelet(api, self.namespace, node_workspace)

    def act_as(self, account):
        granted = self.api.call("POST", f"{self.path}/serviceaccounts/{account}/token", {})
        config = self.api.write_config(self.workspace / "kubeconfig", granted["status"]["token"])
        self.cluster.environment["KUBECONFIG"] = config

    def put_secret(self, name, values):
        self.api.http.delete(f"{self.path}/secrets/{name}")
        secret = {"metadata": {"name": name}, "stringData": values}
        self.api.call("POST", f"{self.path}/secrets", secret)

    def serve(self, *flags, tls=False):
        self.workspace.write("pod.yaml", yaml.safe_dump(self.template))
        if tls:
            url = self.cluster.url.replace("http:", "https:")
            self.cluster.client = Client(url, TOKEN, tls_ca=self.workspace / "ca.crt", timeout=60)
        security = ("--tls-cert", "tls.crt", "--tls-key", "tls.key") if tls else ("--insecure",)
        self.cluster.serve(*security, *flags)

    def refusal(self, *flags):
        self.workspace.write("pod.yaml", yaml.safe_dump(self.template))
        return self.cluster.tailrace("serve", "--insecure", *flags, expect=2).stderr

    def pods(self):
        found = self.api.call("GET", f"{self.path}/pods")["items"]
        return {pod["metadata"]["name"]: pod for pod in found}

    def _issue_certificate(self):
        authority = trustme.CA()
        issued = authority.issue_cert(*(f"127.0.0.{number}" for number in range(1, 40)))
        blobs = (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem)
        files = dict(zip(("ca.crt", "tls.crt", "tls.key"), blobs, strict=True))
        for name, blob in files.items():
            blob.write_to_path(self.workspace / name)
        return {name: blob.bytes().decode() for name, blob in files.items()}
