// Package runner is a small Mesos framework on mesos-go. It runs one shell command on a GPU.
package runner

import (
	"context"
	"fmt"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli/httpsched"
	"github.com/mesos/mesos-go/api/v1/lib/resources"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler/calls"
)

// Run launches the command with a number of GPUs, and returns once its task is in the state until.
// It then disconnects. Mesos keeps the framework, and a task that still runs, for an hour.
func Run(ctx context.Context, masterURL, command string, gpus uint, until mesos.TaskState) error {
	master := httpsched.NewCaller(httpcli.New(httpcli.Endpoint(masterURL + "/api/v1/scheduler")))
	failoverSeconds := 3600.0
	events, err := master.Call(ctx, calls.Subscribe(&mesos.FrameworkInfo{
		Name:            "runner",
		User:            "root",
		FailoverTimeout: &failoverSeconds,
		Capabilities: []mesos.FrameworkInfo_Capability{
			{Type: mesos.FrameworkInfo_Capability_GPU_RESOURCES},
		},
	}))
	if err != nil {
		return err
	}
	defer events.Close()

	var frameworkID string
	send := func(call *scheduler.Call) error {
		return calls.CallNoData(ctx, master, call.With(calls.Framework(frameworkID)))
	}
	needs := mesos.Resources{
		resources.NewCPUs(0.1).Resource,
		resources.NewMemory(64).Resource,
		resources.NewGPUs(gpus).Resource,
	}
	launched := false
	for {
		var event scheduler.Event
		if err := events.Decode(&event); err != nil {
			return err
		}
		switch event.GetType() {
		case scheduler.Event_SUBSCRIBED:
			frameworkID = event.GetSubscribed().GetFrameworkID().GetValue()
		case scheduler.Event_OFFERS:
			for _, offer := range event.GetOffers().GetOffers() {
				answer := calls.Decline(offer.ID)
				if !launched && resources.ContainsAll(offer.Resources, needs) {
					answer, launched = launch(offer, command, needs), true
				}
				if err := send(answer); err != nil {
					return err
				}
			}
		case scheduler.Event_UPDATE:
			status := event.GetUpdate().GetStatus()
			if len(status.UUID) > 0 {
				receipt := calls.Acknowledge(status.AgentID.Value, status.TaskID.Value, status.UUID)
				if err := send(receipt); err != nil {
					return err
				}
			}
			switch state := status.GetState(); state {
			case until:
				return nil
			case mesos.TASK_STAGING, mesos.TASK_STARTING, mesos.TASK_RUNNING:
			default:
				return fmt.Errorf("the task ended as %v: %s", state, status.GetMessage())
			}
		case scheduler.Event_ERROR:
			return fmt.Errorf("the master says: %s", event.GetError().GetMessage())
		}
	}
}

func launch(offer mesos.Offer, command string, needs mesos.Resources) *scheduler.Call {
	task := mesos.TaskInfo{
		Name:      "command",
		TaskID:    mesos.TaskID{Value: "command"},
		AgentID:   offer.AgentID,
		Resources: needs,
		Command:   &mesos.CommandInfo{Value: &command},
	}
	return calls.Accept(calls.OfferOperations{calls.OpLaunch(task)}.WithOffers(offer.ID))
}
