"""SeaweedFS as a real S3 server on loopback."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

from pyarrow.fs import AwsStandardS3RetryStrategy, FileSelector, S3FileSystem

from tests.servers import find_free_ports, wait_for_server

ACCESS_KEY, SECRET_KEY = "AKIDNEVERSHOWN", "never/shown+hunter2"
BUCKET = "bucket"
_COMPONENTS = ("master", "volume", "filer", "s3")


def find_weed_binary():
    return os.environ.get("STEADYTRACK_TEST_WEED") or shutil.which("weed")


class S3Server:
    """Keeps its objects and its address across restarts."""

    def __init__(self, directory):
        self._directory = directory
        names = [f"{component}.{kind}" for component in _COMPONENTS for kind in ("port", "port.grpc")]
        names.append("metricsPort")
        self._ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        self.endpoint = f"127.0.0.1:{self._ports['s3.port']}"
        self.filesystem = S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            scheme="http",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            allow_delayed_open=True,
            retry_strategy=AwsStandardS3RetryStrategy(max_attempts=1),
        )
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        user = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        (directory / "users.json").write_text(json.dumps({"identities": [user]}))

    def start(self):
        flags = {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "users.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            **self._ports,
        }
        arguments = [f"-{name}={value}" for name, value in flags.items()]
        log = self._directory / "server.log"
        with log.open("a") as stream:
            self._process = subprocess.Popen(
                [find_weed_binary(), "-logtostderr", "server", *arguments],
                cwd=self._directory,
                env={"HOME": str(self._directory)},
                stdout=stream,
                stderr=stream,
            )
        wait_for_server(self._is_writable, self._process, log)

    def kill(self):
        self._process.kill()
        self._process.wait()
        for component in _COMPONENTS:  # No option changes these socket paths.
            Path(f"/tmp/seaweedfs-{component}-grpc-{self._ports[f'{component}.port.grpc']}.sock").unlink(
                missing_ok=True
            )

    def build_uri(self, path, secret_key=SECRET_KEY, bucket=BUCKET):
        query = f"region=us-east-1&scheme=http&endpoint_override={self.endpoint}"
        return f"s3://{ACCESS_KEY}:{quote(secret_key, safe='')}@{bucket}/{quote(path)}?{query}"

    def put_objects(self, contents):
        """Store `contents`, a mapping from key to bytes."""

        def put_object(key):
            with self.filesystem.open_output_stream(f"{BUCKET}/{key}", compression=None) as stream:
                stream.write(contents[key])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put_object, contents))

    def upload_directory(self, directory, path):
        files = filter(os.path.isfile, directory.rglob("*"))
        self.put_objects({f"{path}/{file.relative_to(directory)}": file.read_bytes() for file in files})
        return self.build_uri(path)

    def read_objects(self, path):
        """Return the content of each object under `path`, by relative key."""
        root = f"{BUCKET}/{path}/"
        infos = self.filesystem.get_file_info(FileSelector(root, recursive=True, allow_not_found=True))
        return {
            info.path.removeprefix(root): self.filesystem.open_input_file(info.path).read()
            for info in infos
            if info.is_file
        }

    def count_requests(self):
        with closing(HTTPConnection("127.0.0.1", self._ports["metricsPort"])) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("SeaweedFS_s3_request_total"))

    def _is_writable(self):
        self.filesystem.create_dir(BUCKET)
        for _ in range(2):  # It accepts one write immediately, then none until 15 s after startup.
            self.put_objects({"ready": b"yes"})
        return True
