#!/bin/bash
# needs: openssl
# Parses and prints thousands of certificates, verifies a chain and derives a key with 64 MiB of scrypt.
source "$(dirname "$0")/../workload.bash"

# A fixed Ed25519 key: its signatures are deterministic.
printf '\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20%032d' 7 | $WRAP openssl pkey -inform DER -out key.pem
$WRAP openssl req -x509 -new -key key.pem -subj /CN=test -set_serial 1 -days 2 \
  -addext "subjectAltName=$(seq -s, -f 'DNS:host%g.example.org' 40)" -out cert.pem
cert=$(<cert.pem)
for _ in {1..4500}; do echo "$cert"; done >bundle.pem
$WRAP openssl crl2pkcs7 -nocrl -certfile bundle.pem -out bundle.p7
$WRAP openssl pkcs7 -in bundle.p7 -print_certs -text -noout | grep -E 'DNS:|Subject:' | sha256sum
$WRAP openssl verify -CAfile cert.pem cert.pem
$WRAP openssl pkeyutl -sign -rawin -inkey key.pem -in key.pem | sha256sum
$WRAP openssl kdf -keylen 32 -kdfopt pass:test -kdfopt salt:test -kdfopt n:65536 -kdfopt r:8 -kdfopt p:1 SCRYPT
