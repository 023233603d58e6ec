"""Checks that a cluster's hosts keep other hosts from its ports."""

from meslab.base.errors import MeslabError
from meslab.doctor.checks.verdict import Verdict, of_error
from meslab.doctor.facts import Facts
from meslab.verify.result import short_list


def firewall(facts: Facts) -> Verdict:
    if facts.firewalls is None:
        return Verdict("skip", "Only a cluster on the ssh or ec2 driver has firewall rules.")
    if isinstance(facts.firewalls, MeslabError):
        return of_error("warn", facts.firewalls)
    found = {host: each for host, each in facts.firewalls.items() if each}
    if damage := [
        f"on {host} {each.rule_problem}" for host, each in found.items() if each.rule_problem
    ]:
        detail = f"Other hosts may reach the cluster's ports: {'; '.join(damage[:3])}."
        return Verdict("fail", detail, "`meslab up` restores the rules.")
    if agents := [name for each in found.values() for name in each.open_agents]:
        return Verdict(
            "warn",
            f"An earlier meslab started {short_list(agents)}, so other hosts reach the ports of "
            "the executors there.",
            "Run `meslab node stop NODE` and `meslab node start NODE`, which ends its tasks.",
        )
    for host, each in found.items():
        if each.kernel_limitation:
            cause, _, fix = each.kernel_limitation.partition(". ")
            return Verdict("warn", f"On {host}, {cause}.", f"{fix}.")
    if silent := [host for host in facts.firewalls if host not in found]:
        detail = f"The rules on {short_list(silent)} could not be read."
        return Verdict("warn", detail, "`meslab status` shows why a host does not answer.")
    hosts = short_list(list(found))
    return Verdict("ok", f"The rules on {hosts} close the cluster's ports to other hosts.")
