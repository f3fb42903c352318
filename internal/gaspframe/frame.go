// Package gaspframe defines how a dying kernel's last message (its "last gasp") is sent without netconsole: the sealed
// frames, the state that the eBPF probes share with the sender processes, and how the agent starts a sender. A sender
// links it, so it imports little.
package gaspframe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// A frame is a header in clear, and a text that is sealed with AES-256-GCM. The seal covers the header too, which is:
//
//	the magic
//	the frame's length (2 bytes, big-endian)
//	its kind, index and count (1 each)
//	its sealer's salt, and its nonce
//	the node and the boot (each after its length, 1 byte)
//
// No netconsole datagram has a zero byte, so a frame of another format is never taken for a kernel's text.
const magic = "\x00" + Format

// Format names this layout. A boot's key is derived from it too.
const Format = "EG2"

const (
	// PrefixBytes are enough to tell a frame's length.
	PrefixBytes = len(magic) + 2
	// MaxFrameBytes fits a datagram on any network that can carry IPv6.
	MaxFrameBytes = 1200
	// MaxLogFrames bounds the frames of one log. It keeps them within one send with UDP_SEGMENT.
	MaxLogFrames = 48
	// MaxMessageBytes bounds a panic's message.
	MaxMessageBytes = 512
	// KeyBytes is the length of a boot's key.
	KeyBytes = 32

	saltBytes, nonceBytes, tagBytes = 16, 12, 16

	saltAt     = PrefixBytes + 3
	nonceAt    = saltAt + saltBytes
	namesAt    = nonceAt + nonceBytes
	fixedBytes = namesAt + 2 + tagBytes
)

// OopsMessage stands in for the panic line that a kernel would have written, had kdump not taken its oops.
const OopsMessage = "Fatal exception, taken by kdump"

// Kind says what a frame's text is.
type Kind byte

// The kinds.
const (
	Test  Kind = 1 // a token, to be confirmed to the agent
	Panic Kind = 2 // the panic's message
	Log   Kind = 3 // a piece of the records of /dev/kmsg; piece 0 is their end
)

// Header is what a frame shows in clear. It is only a claim until the frame has been opened.
type Header struct {
	Kind         Kind
	Index, Count byte // of a log's pieces
	Node, BootID string
}

// Frame is one datagram, or one message on a TCP connection, after it has been opened.
type Frame struct {
	Header
	Text []byte
}

// ErrMalformed is the error for all that is not a frame.
var ErrMalformed = errors.New("malformed frame")

// Is reports whether a packet is a frame, and not netconsole's text.
func Is(packet []byte) bool { return bytes.HasPrefix(packet, []byte(magic)) }

// Length returns the length of the frame that begins with the prefix.
func Length(prefix []byte) (int, error) {
	if !Is(prefix) || len(prefix) < PrefixBytes {
		return 0, ErrMalformed
	}
	length := int(binary.BigEndian.Uint16(prefix[len(magic):]))
	if length < fixedBytes || length > MaxFrameBytes {
		return 0, ErrMalformed
	}
	return length, nil
}

// Read takes the next frame from a stream, into a buffer of MaxFrameBytes.
func Read(stream io.Reader, buffer []byte) ([]byte, error) {
	if _, err := io.ReadFull(stream, buffer[:PrefixBytes]); err != nil {
		return nil, err
	}
	length, err := Length(buffer)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(stream, buffer[PrefixBytes:length]); err != nil {
		return nil, err
	}
	return buffer[:length], nil
}

// Parse reads a frame's header, which says whose key can open it.
func Parse(packet []byte) (Header, error) {
	if length, err := Length(packet); err != nil || length != len(packet) {
		return Header{}, ErrMalformed
	}
	h := Header{Kind: Kind(packet[PrefixBytes]), Index: packet[PrefixBytes+1], Count: packet[PrefixBytes+2]}
	rest := packet[namesAt : len(packet)-tagBytes]
	for _, name := range []*string{&h.Node, &h.BootID} {
		if len(rest) == 0 || rest[0] == 0 || int(rest[0]) >= len(rest) {
			return Header{}, ErrMalformed
		}
		end := 1 + int(rest[0])
		*name = string(rest[1:end])
		rest = rest[end:]
	}
	unknownKind := h.Kind < Test || h.Kind > Log
	badPiece := h.Kind == Log && (h.Index >= h.Count || h.Count > MaxLogFrames)
	if unknownKind || badPiece {
		return Header{}, ErrMalformed
	}
	return h, nil
}
