"""keystone_server.py PORT: runs the real Keystone on SQLite in the working directory, with the user admin and the password in it."""

import sys
from pathlib import Path
from unittest import mock
from wsgiref.simple_server import make_server

from keystone.cmd import bootstrap
from keystone.common import fernet_utils, sql
from keystone.server import wsgi

port = int(sys.argv.pop())
here = Path.cwd()
(here / "keystone.conf").write_text(f"""
[database]
connection = sqlite:///{here}/keystone.db
sqlite_synchronous = false
[identity]
password_hash_rounds = 4
[cache]
backend = oslo_cache.dict
[fernet_tokens]
key_repository = {here}/keys
[fernet_receipts]
key_repository = {here}/keys
[credential]
key_repository = {here}/keys
""")
keys = fernet_utils.FernetUtils(str(here / "keys"), 3, "fernet_tokens")
keys.create_key_directory()
keys.initialize_key_repository()

sys.argv += ["--config-file", "keystone.conf"]
application = wsgi.initialize_public_application()
with sql.session_for_write() as session:
    sql.ModelBase.metadata.create_all(session.get_bind())

# It would load the back ends a second time.
with mock.patch("keystone.server.backends.load_backends"):
    first = bootstrap.Bootstrapper()
first.admin_username = first.admin_password = first.project_name = first.admin_role_name = "admin"
first.service_name, first.region_id = "keystone", "one"
first.public_url = first.internal_url = f"http://127.0.0.1:{port}/v3"
first.bootstrap()
make_server("127.0.0.1", port, application).serve_forever()
