// Pins mesos-go, which has no go.mod of its own, and what it imports.
module meslab.test/msh

go 1.24

tool github.com/mesos/mesos-go/api/v1/cmd/msh

require (
	github.com/gogo/protobuf v1.3.2
	github.com/mesos/mesos-go v0.0.11
	github.com/pquerna/ffjson v0.0.0-20190930134022-aa0246cd15f7
)
