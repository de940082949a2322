from harbor.agents.base import BaseAgent


class Agent(BaseAgent):
    @staticmethod
    def name():
        return "tiny"

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        await environment.exec("mkdir /logs/agent/notes; echo task > /logs/agent/notes/of-task")
        (self.logs_dir / "notes").mkdir(exist_ok=True)
        (self.logs_dir / "notes/own").write_text("own")
        (self.logs_dir / "trajectory.json").write_text('{"steps": []}')
