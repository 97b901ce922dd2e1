#!/bin/sh
# Makes these stores with the tools that operators use. They protect nothing.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -f ./*.jks ./*.p12 ./*.pem
issue() { # name, subject, issuer, extension
	openssl req -x509 -newkey rsa:2048 -nodes -days 36500 -subj "$2" -keyout "$work/$1.key" -out "$work/$1.pem" \
		${3:+-CA "$work/$3.pem" -CAkey "$work/$3.key"} -addext "$4" 2>/dev/null
}
issue root /CN=root "" basicConstraints=CA:true
issue middle /CN=middle root basicConstraints=CA:true
# As in many older clusters, the host is only in the common name.
issue broker /CN=localhost middle basicConstraints=CA:false
cp "$work/root.pem" trust.pem
cat "$work/middle.pem" "$work/broker.pem" >"$work/chain"
openssl pkcs8 -topk8 -in "$work/broker.key" -passout pass:keypass | cat - "$work/chain" >aes.pem
openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in "$work/broker.key" -passout pass:keypass | cat - "$work/chain" >3des.pem
openssl pkcs12 -export -name broker -inkey "$work/broker.key" -in "$work/broker.pem" -certfile "$work/middle.pem" -passout pass:storepass -out openssl.p12
tool() { keytool -noprompt "$@" 2>/dev/null; }
convert() { tool -importkeystore -srckeystore openssl.p12 -srcstorepass storepass -alias broker -deststorepass storepass "$@"; }
convert -destkeystore keys.jks -deststoretype JKS -destkeypass keypass
convert -destkeystore keytool.p12 -deststoretype PKCS12
for store in trust.jks:JKS trust.p12:PKCS12 keytool.p12:PKCS12; do
	tool -importcert -alias root -file trust.pem -keystore "${store%:*}" -storetype "${store#*:}" -storepass storepass
done
