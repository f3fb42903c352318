package gaspframe

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

var key = bytes.Repeat([]byte{7}, KeyBytes)

func TestEveryByteIsSigned(t *testing.T) {
	packet := NewSigner("node", "boot", key).Append(nil, Panic, 0, 0, []byte("why"))
	if f, err := Parse(packet); err != nil || f.Kind != Panic || f.Node != "node" || f.BootID != "boot" || string(f.Text) != "why" || !Verify(packet, key) {
		t.Fatalf("got %+v, %v", f, err)
	}
	if bytes.Contains(packet, key[:4]) {
		t.Error("the frame shows the key")
	}
	for i := range packet {
		changed := slices.Clone(packet)
		changed[i] ^= 1
		if _, err := Parse(changed); err == nil && Verify(changed, key) {
			t.Errorf("byte %d can be changed", i)
		}
	}
	if unkeyed := NewSigner("node", "boot", nil).Append(nil, Panic, 0, 0, nil); Verify(unkeyed, nil) || Verify(unkeyed, key) {
		t.Error("a frame without a key passes")
	}
}

// UDP_SEGMENT cuts a send at each MaxFrameBytes.
func TestALogIsCutAtFullFrames(t *testing.T) {
	longest := NewSigner(strings.Repeat("n", 253), strings.Repeat("b", 128), key)
	if longest.Room() < MaxMessageBytes {
		t.Errorf("the longest names leave %d bytes", longest.Room())
	}
	for _, size := range []int{0, 1, longest.Room(), longest.Room() + 1, 32 << 10} {
		log := make([]byte, size)
		for i := range log {
			log[i] = byte(i % 251)
		}
		var joined []byte
		for packet := range slices.Chunk(longest.AppendLog(nil, log), MaxFrameBytes) {
			f, err := Parse(packet)
			if err != nil || !Verify(packet, key) {
				t.Fatalf("%d bytes: %v", size, err)
			}
			joined = slices.Concat(f.Text, joined)
		}
		if !bytes.Equal(joined, log) {
			t.Errorf("%d bytes have become %d others", size, len(joined))
		}
	}
}

func FuzzParse(f *testing.F) {
	signer := NewSigner("node", "boot", key)
	f.Add(signer.Append(nil, Test, 0, 0, []byte("1 0 udp")))
	f.Add(signer.Append(nil, Log, 2, 3, nil))
	f.Add(signer.Append(nil, Log, 3, 3, nil))
	f.Add(NewSigner("", "", key).Append(nil, Panic, 0, 0, nil))
	f.Add([]byte(magic))
	f.Fuzz(func(t *testing.T, packet []byte) {
		read, readErr := Read(bytes.NewReader(packet), make([]byte, MaxFrameBytes))
		frame, err := Parse(packet)
		if err != nil {
			return
		}
		if !bytes.Equal(read, packet) {
			t.Errorf("a stream of %q gave %q: %v", packet, read, readErr)
		}
		again := NewSigner(frame.Node, frame.BootID, key).Append(nil, frame.Kind, int(frame.Index), int(frame.Count), frame.Text)
		if signed := len(packet) - 32; len(again) != len(packet) || !bytes.Equal(again[:signed], packet[:signed]) || Verify(packet, key) != bytes.Equal(again, packet) {
			t.Errorf("%q was read as %+v", packet, frame)
		}
	})
}
