"""cinder_server.py PORT KEYSTONE-URL: runs the real Cinder's API, scheduler and volume service in one process.

Its state is SQLite in the working directory. Its driver is Cinder's own fake one, which fails to extend a volume while
there is a file ./driver-fails. With ./pool-is-full, the scheduler finds no room. There is no Nova to tell of an extension.
"""

import sys
from pathlib import Path
from typing import Any
from unittest import mock
from wsgiref.simple_server import make_server

from cinder import objects

objects.register_all()

from cinder import exception, service
from cinder.db import migration
from cinder.scheduler import filter_scheduler
from cinder.tests import fake_driver
from cinder.wsgi import wsgi
from oslo_config import cfg


def extend_volume(*_: Any) -> None:
    if Path("driver-fails").exists():
        raise RuntimeError("the back end has failed")


passes_filters = filter_scheduler.FilterScheduler.backend_passes_filters


def check_pool(*arguments: Any, **options: Any) -> Any:
    if Path("pool-is-full").exists():
        raise exception.NoValidBackend(reason="the pool is full")
    return passes_filters(*arguments, **options)


keystone, port = sys.argv.pop(), int(sys.argv.pop())
here, shipped = Path.cwd(), Path(sys.prefix) / "etc/cinder"
(here / "cinder.conf").write_text(f"""
[DEFAULT]
transport_url = fake:/
state_path = {here}
api_paste_config = {shipped}/api-paste.ini
resource_query_filters_file = {shipped}/resource_filters.json
auth_strategy = keystone
osapi_max_limit = 1
quota_snapshots = 100
my_ip = 127.0.0.1
scheduler_driver_init_wait_time = 1
[fake]
volume_driver = cinder.tests.fake_driver.FakeLoggingVolumeDriver
target_helper = fake
[database]
connection = sqlite:///{here}/cinder.db
sqlite_synchronous = false
[oslo_concurrency]
lock_path = {here}
[keystone_authtoken]
service_type = block-storage
token_cache_time = -1
www_authenticate_uri = {keystone}
auth_url = {keystone}
auth_type = password
username = admin
password = admin
project_name = admin
user_domain_id = default
project_domain_id = default
""")
sys.argv += ["--config-file", "cinder.conf"]
cfg.CONF(sys.argv[1:], project="cinder")
migration.db_sync()
cfg.CONF.clear()
application = wsgi.initialize_application()
mock.patch("cinder.compute.nova.API").start()
mock.patch.object(fake_driver.FakeLoggingVolumeDriver, "extend_volume", extend_volume).start()
mock.patch.object(filter_scheduler.FilterScheduler, "backend_passes_filters", check_pool).start()
service.Service.create(binary="cinder-scheduler").start()
service.Service.create(host=f"{cfg.CONF.host}@fake", service_name="fake", binary="cinder-volume", coordination=True).start()
make_server("127.0.0.1", port, application).serve_forever()
