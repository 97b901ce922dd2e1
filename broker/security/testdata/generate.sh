#!/bin/sh
# Makes these stores with the tools that operators use: openssl, keytool and those of NSS. They protect nothing.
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

# Stores that keytool opens, and simpler readers do not.
java8="-J-Dkeystore.pkcs12.legacy"
p12() { name=$1 && shift && convert -destkeystore "$name.p12" -deststoretype PKCS12 "$@"; }
add() { name=$1 && shift && tool -keystore "$name" -storepass storepass "$@"; }
p12 no-mac -J-Dkeystore.pkcs12.macAlgorithm=NONE
p12 sha384 -J-Dkeystore.pkcs12.macAlgorithm=HmacPBESHA384 -J-Dkeystore.pkcs12.keyProtectionAlgorithm=PBEWithHmacSHA384AndAES_128
p12 with-secret && add with-secret.p12 -genseckey -alias secret -keyalg AES -keysize 128
p12 rc2 $java8
p12 rc2-with-root $java8 && add rc2-with-root.p12 $java8 -importcert -alias root -file trust.pem
add rc2-trust.p12 $java8 -importcert -alias root -file trust.pem
add open-trust.p12 -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -importcert -alias root -file trust.pem
openssl pkcs12 -export -nokeys -in trust.pem -passout pass:storepass -out unmarked.p12
for store in latin1:pässwörd cyrillic:пароль-ключ misread:pÃ¤sswÃ¶rd; do
	LC_ALL=C.UTF-8 tool -importkeystore -srckeystore openssl.p12 -srcstorepass storepass -alias broker \
		-destkeystore "${store%:*}.jks" -deststoretype JKS -deststorepass "${store#*:}" -destkeypass "${store#*:}"
done
# NSS writes BER, with lengths left open.
certutil -N -d "$work" --empty-password
pk12util -i openssl.p12 -d "$work" -W storepass >/dev/null
pk12util -o ber.p12 -d "$work" -n broker -W storepass >/dev/null

openssl req -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=negative -set_serial -5 -keyout "$work/negative.key" -out "$work/negative.pem" 2>/dev/null
cat "$work/negative.pem" trust.pem >bundle.pem
cat "$work/negative.key" "$work/negative.pem" >negative.pem
issue under /CN=localhost negative basicConstraints=CA:false
cat "$work/under.key" "$work/under.pem" "$work/negative.pem" >under-negative.pem
for store in bundle.jks:JKS bundle.p12:PKCS12; do
	add "${store%:*}" -storetype "${store#*:}" -importcert -alias negative -file "$work/negative.pem"
	add "${store%:*}" -importcert -alias root -file trust.pem
done

# Each key's certificate is named after its alias. In the stores named tie, both aliases fall in one bucket.
keys() { # store, type, then alias:algorithm for each key
	store=$1 type=$2 && shift 2
	for key; do
		add "$store" -storetype "$type" -genkeypair -alias "${key%:*}" -dname "CN=${key%:*}" -keyalg "${key#*:}" -keypass storepass -validity 36500
	done
}
for format in jks:JKS p12:PKCS12; do
	keys "three.${format%:*}" "${format#*:}" broker:EC server:EC kafka:EC
	keys "tie.${format%:*}" "${format#*:}" a:EC q:EC
done
keys types.p12 PKCS12 dsa:DSA rsa:RSA ec:EC
keys dsa.jks JKS dsa:DSA
