"""The ssh driver: the user's own hosts, which others may be using too."""

from contextlib import closing

from meslab.base.errors import DeclinedError, DriverDownError, InputError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.drivers.engine.containers import container_of
from meslab.drivers.hosts.capabilities import check_installed, hosts_capabilities
from meslab.drivers.hosts.hosts_file import HostsRecord, KnownHost
from meslab.drivers.hosts.installing import InstallingDriver, Surveys
from meslab.drivers.hosts.login import Login
from meslab.drivers.hosts.survey import HOST_FOLDER, HostSurvey, connect, survey_host
from meslab.plan.facts import Capabilities, Hosts, HostSlot
from meslab.plan.held_cards import describe_holders
from meslab.plan.model import Plan
from meslab.spec.hosts import Host
from meslab.spec.model import Spec


class SshDriver(InstallingDriver):
    name = "ssh"

    def capabilities(self, spec: Spec) -> Capabilities:
        found = self._survey(spec)
        host_slots = [
            HostSlot(str(name), host.cards, holders=describe_holders(host.nvidia))
            for name, host in self.facts(spec).items()
        ]
        why = " ".join(each.why_no_gpus for each in list(found.values())[:3])
        architecture = next(iter(found.values())).architecture
        return hosts_capabilities("ssh", spec, host_slots, architecture, why)

    def facts(self, spec: Spec) -> Hosts:
        found = self._survey(spec)  # first, since the labels depend on the user who logs in
        project = self._labels.network
        return {login.name: each.facts_for(project, self.cluster) for login, each in found.items()}

    def check(self, spec: Spec, plan: Plan) -> None:
        super().check(spec, plan)
        for login in self._survey(spec):
            agents = [node for node in plan.agents if node.host == login.name]
            if not agents or not (binds := container_of(agents[0]).binds):
                continue
            with closing(connect(login, self.reporter)) as connection:
                for source in (bind["source"] for bind in binds):
                    listing = connection.run(["env", "LC_ALL=C", "ls", "-dL", source])
                    if "No such file" in listing.output:
                        raise InputError(f"mounts: {source} does not exist on {login.name}.")

    def prepare(self, spec: Spec) -> Capabilities:
        found = self._survey(spec)
        if any(each.facts.cards for each in found.values()):
            for each in found.values():
                if each.has_unusable_gpus:
                    self.reporter.warn(each.why_no_gpus)
        return self.capabilities(spec)

    def remove_leftovers(self, spec: Spec) -> None:
        """Removes an unrecorded cluster of this name. Asks first, as another machine may use it."""
        there = list(self._installed_on(spec))
        names = ", ".join(login.name for login in there)
        what = f"This machine has no record of your cluster {self.cluster!r} on {names}."
        if there and not self.reporter.confirm(f"{what} Replace it, and end its tasks?"):
            raise DeclinedError(
                what, "--yes replaces that cluster. Another --name leaves it alone."
            )
        self._remove_from(there)

    def remove(self) -> None:
        self._remove_from([host.login for host in self._hosts.values()])

    def remove_lost(self, spec: Spec) -> bool:
        if spec.driver != "ssh" or not (found := self._installed_on(spec)):
            return False
        hosts = [KnownHost(login, "", each.ids, "") for login, each in found.items()]
        self._hosts_file.write(HostsRecord("ssh", self._new_record().owner, hosts))
        self.remove()
        return True

    def _installed_on(self, spec: Spec) -> Surveys:
        """Returns the surveys of the spec's hosts that have this cluster."""
        found = self._survey(spec)  # first, since the labels depend on the user who logs in
        return {
            login: each for login, each in found.items() if self._labels.network in each.projects
        }

    def _uninstall(self, logins: list[Login]) -> None:
        for login in logins:
            try:
                problems = self._remove_where_possible([login])
            except MeslabError as error:
                problems = [error.cause]
            for problem in problems:
                self.reporter.warn(
                    f"the cluster was not removed from {login.name}: {problem} To remove it, run "
                    f"`sudo sh {HOST_FOLDER}/{self._labels.network}/remove` there"
                )

    def _remove_from(self, logins: list[Login]) -> None:
        if problems := self._remove_where_possible(logins):
            raise DriverDownError(
                "\n".join([*problems, "The cluster's nodes there were not removed."]),
                f"Try again later. If that host is gone for good, delete {self._hosts_file.folder}",
            )
        self._forget()

    def _remove_where_possible(self, logins: list[Login]) -> list[str]:
        """Removes the cluster from the hosts that answer. Returns why each other host does not."""
        project, problems = self._labels.network, []

        def try_survey(login: Login) -> HostSurvey | None:
            try:
                return survey_host(login, reporter=self.reporter)
            except MeslabError as error:
                problems.append(error.cause)
                return None

        def remove(login: Login) -> None:
            with closing(connect(login, self.reporter)) as connection:
                # The queue's scheduler exits once its folder is gone.
                script = 'cd && rm -rf -- "$1"; rmdir -- "${1%/*}" "${1%/*/*}"'
                remove_queue = ["sh", "-c", script, "sh", self._folder_on(login.name)]
                connection.run(remove_queue)
                self._sudo.run(connection, found[login], ["sh", f"{HOST_FOLDER}/{project}/remove"])
                connection.run(remove_queue)  # a client may have started the queue again meanwhile

        surveys = zip(logins, parallel_map(logins, try_survey), strict=True)
        found = {login: each for login, each in surveys if each and project in each.projects}
        self._ask_sudo_passwords(found)
        parallel_map(found, remove)
        return problems

    def _survey(self, spec: Spec) -> Surveys:
        if not spec.hosts:
            raise InputError(
                "The ssh driver needs hosts.", "Give --host NAME, or 'hosts: [NAME]' in the spec."
            )
        if not self._surveys:
            check_installed("ssh")
            logins = {_login(host): host.address for host in spec.hosts}
            found = parallel_map(
                logins, lambda login: survey_host(login, logins[login], self.reporter)
            )
            surveys = dict(zip(logins, found, strict=True))
            _check_distinct(surveys)
            self._surveys = surveys
        return self._surveys

    def _new_record(self) -> HostsRecord:
        return HostsRecord("ssh", owner=next((each.user for each in self._surveys.values()), ""))


def _login(host: Host) -> Login:
    return Login(host.label, host.host, host.user, host.port, host.key)


def _check_distinct(found: Surveys) -> None:
    names: dict[str, str] = {}
    for login, each in found.items():
        if (first := names.setdefault(each.identity, login.name)) != login.name:
            raise InputError(f"{first} and {login.name} are one host.", "List each host once.")


DRIVER = SshDriver
