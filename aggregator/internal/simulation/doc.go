// Package simulation has only tests. They run whole aggregators, and the agent's uplink and spool, in virtual time. The
// API server, the network, the kernels and the kubelets are simulated.
//
// TestSchedules draws deaths and faults from a seed, and checks the invariants after every write and at the end. The
// other tests play fixed stories in the same world, under the same invariants.
package simulation
