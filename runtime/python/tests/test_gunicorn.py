"""The gunicorn configuration of `docs/python.md`."""

import http.client
import socket
import subprocess
import sys

from test_docs import example

APPLICATION = """
def app(environ, start_response):
    start_response("200 OK", [])
    return [str(total.call(1)).encode()]
"""


def test_its_workers_connect_to_its_server(tmp_path):
    (tmp_path / "gunicorn.conf.py").write_text(example("python.md", "on_starting"))
    (tmp_path / "service.py").write_text(example("python.md", "connect(") + APPLICATION)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "-w", "2", "-b", f"fd://{listener.fileno()}", "service:app"]
        gunicorn = subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()], env={"HOME": str(tmp_path)})
        try:
            replies = []
            for _ in range(20):
                connection = http.client.HTTPConnection(*listener.getsockname(), timeout=30)
                connection.request("GET", "/")
                replies.append(int(connection.getresponse().read()))
        finally:
            gunicorn.terminate()
        assert gunicorn.wait(30) == 0
    # Each worker has a lane, and so a total, of its own.
    assert max(replies) >= 10 and replies.count(1) <= 2 and not (tmp_path / "gpu.sock").exists()
