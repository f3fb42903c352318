package headline

import (
	"slices"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// classes are tried in turn. Their phrases are those of the C library, of languages' runtimes and of their standard parsers
// and clients, in lower case. A product's own messages do not belong here.
var classes = []struct {
	class, runtime string
	phrases        []string
}{
	{api.ClassGPUMemory, "", []string{"cuda out of memory", "cuda error: out of memory", "hip out of memory", "cudaerrormemoryallocation"}},
	{api.ClassHeap, api.RuntimeJVM, []string{"java heap space", "gc overhead limit exceeded"}},
	{api.ClassHeap, api.RuntimeNode, []string{"javascript heap out of memory"}},
	{api.ClassHeap, api.RuntimeDotNet, []string{"system.outofmemoryexception"}},
	{api.ClassMemoryRefused, "", []string{"memoryerror", "bad_alloc", "cannot allocate memory", "out of memory", "memory allocation of"}},
	{api.ClassLostLeadership, "", []string{"leader election lost", "leaderelection lost", "lost leadership", "leadership lost"}},
	{api.ClassBadFlag, "", []string{
		"flag provided but not defined", "flag needs an argument", "unknown flag", "unknown shorthand flag", "required flag", `" for flag -`,
		"unrecognized option", "unrecognized vm option", "unknown option", "invalid option", "illegal option", "bad option", "no such option",
		"unrecognized arguments", "arguments are required", "unexpected argument '",
	}},
	{api.ClassNameNotResolved, "", []string{
		"name resolution", "name or service not known", "name does not resolve", "no address associated", "no such host", "dial tcp: lookup ",
		"unknownhostexception", "getaddrinfo", "could not resolve host", "failed to lookup address", "bad address '",
	}},
	{api.ClassConnectionRefused, "", []string{"connection refused", "econnrefused"}},
	{api.ClassUnreachable, "", []string{"no route to host", "network is unreachable", "ehostunreach", "enetunreach"}},
	{api.ClassConnectionLost, "", []string{"connection reset", "econnreset", "connection closed by"}},
	{api.ClassAddressInUse, "", []string{"address already in use", "address in use", "eaddrinuse"}},
	{api.ClassTimeout, "", []string{"timed out", "i/o timeout", "deadline exceeded", "timeouterror", "timeoutexception", "etimedout"}},
	{api.ClassTLS, "", []string{
		"x509: ", "tls: ", "certificate verify failed", "sslerror", "ssl routines", "sslhandshakeexception", "certpathbuilderexception",
		"self-signed certificate", "self signed certificate", "certificate has expired",
	}},
	{api.ClassCredentials, "", []string{
		"authentication failed", "401 unauthorized", ": unauthorized ", "unauthorized for url", "unauthenticated", "access denied for user",
		"invalid credentials", "bad credentials",
	}},
	{api.ClassPermission, "", []string{
		"permission denied", "eacces", "operation not permitted", "is forbidden", "403 forbidden", "accessdenied", "unauthorizedaccessexception",
	}},
	{api.ClassLibraryNotFound, "", []string{
		"loading shared librar", "cannot open shared object", "no module named", "cannot find module", "cannot find package",
		"classnotfoundexception", "noclassdeffounderror", "could not load file or assembly",
	}},
	{api.ClassCommandNotFound, "", []string{"command not found", "executable file not found"}},
	{api.ClassFileNotFound, "", []string{"no such file or directory", "filenotfound", "nosuchfileexception"}},
}

// echoes are the words of a launcher whose child has failed, and of a program that is already stopping.
var echoes = []string{
	"exit status", "exit code", "exitcode", "exited with", "childfailederror", "brokenprocesspool", "npm err", "make: ***",
	"could not create the java", "will exit",
	"context canceled", "cancellederror", "keyboardinterrupt", "shutting down", "exiting", "use of closed network connection",
}

func containsAny(lower string, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(lower, phrase) })
}

// classOf is empty where no phrase fits.
func classOf(line string) (class, runtime string) {
	lower := strings.ToLower(line) + " "
	for _, known := range classes {
		if containsAny(lower, known.phrases) {
			return known.class, known.runtime
		}
	}
	if strings.Contains(lower, "sh: ") && strings.HasSuffix(lower, ": not found ") { // dash and BusyBox
		return api.ClassCommandNotFound, ""
	}
	return "", ""
}

func isEcho(line string) bool { return containsAny(strings.ToLower(line), echoes) }
