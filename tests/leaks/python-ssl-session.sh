#!/bin/bash
# needs: python3 openssl
# CPython 3.11 bug: each read of SSLObject.session leaks an OpenSSL session with its peer certificate. No sockets.
# usage: [WRAP=prefix] python-ssl-session.sh [iterations]
source "$(dirname "$0")/../workload.bash"
n=${1:-10000}

openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key.pem -out cert.pem 2>/dev/null
$WRAP python3 - "$n" <<'PY'
import ssl, sys
up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
context.maximum_version = ssl.TLSVersion.TLSv1_2
server = context.wrap_bio(up, down, server_side=True)
client = ssl.create_default_context(cafile="cert.pem").wrap_bio(down, up, server_hostname="test")
for side in [client, server] * 3:
    try:
        side.do_handshake()
    except ssl.SSLWantReadError:
        pass
print(sum(client.session.has_ticket for _ in range(int(sys.argv[1]))))
PY
