package security

import (
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

const (
	constructedBit   = 0x20
	indefiniteLength = 0x80
	maxBERDepth      = 32
)

// unmarshalBER is unmarshal for the looser encoding in which NSS and Bouncy Castle write PKCS12.
func unmarshalBER(ber []byte, into any) bool {
	input := cryptobyte.String(ber)
	tag, content, ok := readBER(&input, 0)
	return ok && unmarshal(element(tag, content), into)
}

// readBER reads one element. In its content all lengths are definite, and octet strings are in one piece.
func readBER(input *cryptobyte.String, depth int) (tag uint8, content []byte, ok bool) {
	var first uint8
	if depth > maxBERDepth || !input.ReadUint8(&tag) || !input.ReadUint8(&first) {
		return 0, nil, false
	}
	children := input
	if first != indefiniteLength {
		var body []byte
		if !input.ReadBytes(&body, readLength(input, first)) {
			return 0, nil, false
		}
		if tag&constructedBit == 0 {
			return tag, body, true
		}
		children = (*cryptobyte.String)(&body)
	}
	inPieces := asn1.Tag(tag) == asn1.OCTET_STRING.Constructed()
	for first == indefiniteLength || !children.Empty() {
		childTag, child, ok := readBER(children, depth+1)
		if !ok {
			return 0, nil, false
		}
		if childTag == 0 { // the end of an indefinite length
			break
		}
		if !inPieces {
			child = element(childTag, child)
		}
		content = append(content, child...)
	}
	if inPieces {
		tag &^= constructedBit
	}
	return tag, content, true
}

// readLength returns -1 for a length that is cut short or beyond any store's.
func readLength(input *cryptobyte.String, first uint8) (length int) {
	if first < indefiniteLength {
		return int(first)
	}
	for range first - indefiniteLength {
		var digit uint8
		if !input.ReadUint8(&digit) || length > maxFileBytes {
			return -1
		}
		length = length<<8 | int(digit)
	}
	return length
}

// element returns nil for a tag of several bytes, which no store has.
func element(tag uint8, content []byte) []byte {
	var b cryptobyte.Builder
	b.AddASN1(asn1.Tag(tag), func(b *cryptobyte.Builder) { b.AddBytes(content) })
	der, _ := b.Bytes()
	return der
}
